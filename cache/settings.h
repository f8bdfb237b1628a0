// Each setting comes from its flag, else from the environment, else from the config file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/launcher.h"
#include "cache/blob_source.h"

namespace preheat {

struct Settings {
  std::string config;  // the file, which need not exist
  std::string cache;   // empty for a user with no home who names none
  std::vector<std::string> read_only_caches;
  std::optional<uint64_t> max_size;
  bool shared = false;
  Verify verify = Verify::changed;
  std::vector<std::string> trusted_keys;       // each a file, or PEM text
  std::string sign_key;                        // likewise
  std::string remote;                          // a URL or a folder
  std::optional<int64_t> remote_timeout;       // in seconds
  bool allow_unsigned = false;                 // it counts only where there are no trusted keys
  int64_t rank_timeout = kDefaultRankTimeout;  // in seconds
  std::string nvrtc;                           // the library's file

  struct Source {
    std::string kind = "default";  // or "flag", "environment", "config"
    std::string name;              // of the flag, the variable or the file
  };
  std::map<std::string, Source> sources;  // by the members' names
};

// The values that flags give, by the settings' names.
using SettingFlags = std::map<std::string, std::vector<std::string>>;

// Throws ErrorKind::invalid, naming where the bad value came from.
Settings read_settings(const SettingFlags& flags);

std::string_view name_of(Verify verify);

// $XDG_CACHE_HOME/preheat, else ~/.cache/preheat, or nothing for a user with no home.
std::optional<std::string> user_cache_folder();

// Nothing if it is unset or empty.
std::optional<std::string> read_variable(const char* name);

}  // namespace preheat
