#include "cache/settings.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>

#include "base/error.h"
#include "base/file.h"
#include "cache/config_file.h"
#include "cache/key_files.h"
#include "cache/units.h"

namespace preheat {
namespace {

constexpr std::array<std::string_view, 3> kVerifyNames = {"code", "changed", "all"};

struct Given {
  std::vector<std::string> values;
  Settings::Source source;
  std::string where;  // for messages

  const std::string& single() const {
    if (values.size() != 1) fail(ErrorKind::invalid, "{} takes one value, not {}", where, values.size());
    return values[0];
  }

  // No shell has expanded the path, in a file or after --flag=. A config file's paths start from its folder.
  std::string locate(const std::string& path, const char* what) const {
    if (path.empty() || path.find('\0') != std::string::npos) {
      fail(ErrorKind::invalid, "{} has {} where a {} belongs", where, quote(describe_key_source(path)), what);
    }
    const std::optional<std::string> home = read_variable("HOME");
    if (home && (path == "~" || path.starts_with("~/"))) return *home + path.substr(1);
    return source.kind == "config" && path[0] != '/' ? folder_of(source.name) + "/" + path : path;
  }
  std::string folder(const std::string& path) const { return locate(path, "folder"); }
  std::string key(const std::string& text) const {
    return is_pem_text(text) ? text : drain_if_pipe(locate(text, "key file"));
  }

  int64_t seconds() const {
    const std::string& text = single();
    const bool is_bare = !text.empty() && text.find_first_not_of("0123456789.") == std::string::npos;
    const int64_t value = parse_seconds(is_bare ? text + "s" : text, where);
    if (value == 0) fail(ErrorKind::invalid, "{} is {}; give at least 1s", where, quote(text));
    return value;
  }

  bool truth() const {
    std::string word = single();
    for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
    if (word == "0" || word == "false" || word == "no" || word == "off") return false;
    fail(ErrorKind::invalid, "{} is {}; use true or false", where, quote(single()));
  }
};

void set_cache(Settings& settings, const Given& given) { settings.cache = given.folder(given.single()); }

void set_read_only_caches(Settings& settings, const Given& given) {
  for (const std::string& path : given.values) settings.read_only_caches.push_back(given.folder(path));
}

void set_max_size(Settings& settings, const Given& given) {
  if (given.single() != "none") settings.max_size = parse_bytes(given.single(), given.where);
}

void set_shared(Settings& settings, const Given& given) { settings.shared = given.truth(); }

void set_verify(Settings& settings, const Given& given) {
  const auto* name = std::ranges::find(kVerifyNames, given.single());
  if (name == kVerifyNames.end()) {
    fail(ErrorKind::invalid, "{} is {}; use code, changed or all", given.where, quote(given.single()));
  }
  settings.verify = static_cast<Verify>(name - kVerifyNames.begin());
}

void set_trusted_keys(Settings& settings, const Given& given) {
  // As from "$A:$B" with neither set. It would hide the config file's keys, and so turn the checks off.
  if (given.values.empty() && given.source.kind == "environment") {
    fail(ErrorKind::invalid, "{} names no key file; name one, or unset it", given.where);
  }
  for (const std::string& text : given.values) settings.trusted_keys.push_back(given.key(text));
}

void set_sign_key(Settings& settings, const Given& given) { settings.sign_key = given.key(given.single()); }

void set_remote(Settings& settings, const Given& given) {
  const std::string& text = given.single();
  const bool is_url = text.find("://") != std::string::npos;
  // As a folder it would take a push, and nothing would be published. It may hold a password, so it is not quoted.
  if (!is_url && text.find(':') < text.find('/')) {
    fail(ErrorKind::invalid, "{} is no URL; start it with s3://, oci://, https:// or http://, or with ./ for a folder",
         given.where);
  }
  settings.remote = is_url ? text : given.locate(text, "URL or folder");
}

void set_remote_timeout(Settings& settings, const Given& given) { settings.remote_timeout = given.seconds(); }

void set_rank_timeout(Settings& settings, const Given& given) { settings.rank_timeout = given.seconds(); }

void set_allow_unsigned(Settings& settings, const Given& given) { settings.allow_unsigned = given.truth(); }

void set_nvrtc(Settings& settings, const Given& given) { settings.nvrtc = given.locate(given.single(), "file"); }

struct Definition {
  const char* name;
  const char* flag;
  const char* variable;
  void (*set)(Settings&, const Given&);
  bool is_list = false;
};

constexpr std::array<Definition, 12> kDefinitions = {{
    {"cache", "--cache", "PREHEAT_CACHE", set_cache},
    {"read_only_caches", "--read-only-cache", "PREHEAT_READ_ONLY_CACHES", set_read_only_caches, true},
    {"max_size", "--max-size", "PREHEAT_MAX_SIZE", set_max_size},
    {"shared", "--shared", "PREHEAT_SHARED", set_shared},
    {"verify", "--verify", "PREHEAT_VERIFY", set_verify},
    {"trusted_keys", "--trusted-key", "PREHEAT_TRUSTED_KEYS", set_trusted_keys, true},
    {"sign_key", "--sign-key", "PREHEAT_SIGN_KEY", set_sign_key},
    {"remote", "--remote", "PREHEAT_REMOTE", set_remote},
    {"remote_timeout", "--remote-timeout", "PREHEAT_REMOTE_TIMEOUT", set_remote_timeout},
    {"allow_unsigned", "--allow-unsigned", "PREHEAT_ALLOW_UNSIGNED", set_allow_unsigned},
    {"rank_timeout", "--rank-timeout", "PREHEAT_RANK_TIMEOUT", set_rank_timeout},
    {"nvrtc", "--nvrtc", "PREHEAT_NVRTC", set_nvrtc},
}};
constexpr Definition kConfig = {"config", "--config", "PREHEAT_CONFIG"};

std::vector<std::string> split_path_list(const std::string& text) {
  std::vector<std::string> paths;
  std::istringstream stream(text);
  for (std::string path; std::getline(stream, path, ':');) {
    if (!path.empty()) paths.push_back(path);
  }
  return paths;
}

std::optional<Given> from_flag_or_environment(const Definition& setting, const SettingFlags& flags) {
  if (const auto flag = flags.find(setting.name); flag != flags.end() && !flag->second.empty()) {
    return Given{flag->second, {"flag", setting.flag}, setting.flag};
  }
  const std::optional<std::string> text = read_variable(setting.variable);
  if (!text) return std::nullopt;
  return Given{setting.is_list && !is_pem_text(*text) ? split_path_list(*text) : std::vector{*text},
               {"environment", setting.variable},
               std::string("$") + setting.variable};
}

std::optional<std::string> xdg_folder(const char* variable, const char* under_home) {
  if (const auto folder = read_variable(variable)) return *folder + "/preheat";
  if (const auto home = read_variable("HOME")) return fmt::format("{}/{}/preheat", *home, under_home);
  return std::nullopt;
}

ConfigValues read_config(Settings& settings, const SettingFlags& flags) {
  std::vector<std::string> names;
  for (const Definition& setting : kDefinitions) names.emplace_back(setting.name);
  if (const std::optional<Given> given = from_flag_or_environment(kConfig, flags)) {
    settings.config = given->folder(given->single());
    settings.sources[kConfig.name] = given->source;
    return parse_config_file(read_user_file(settings.config).view, settings.config, names);
  }
  settings.sources[kConfig.name] = {};
  const std::optional<std::string> folder = xdg_folder("XDG_CONFIG_HOME", ".config");
  if (!folder) return {};
  settings.config = *folder + "/config.json";
  try {
    if (!user_file_system().status(settings.config)) return {};
  } catch (const FileError&) {
    return {};  // $HOME is another user's, as it often is in a container
  }
  return parse_config_file(read_user_file(settings.config).view, settings.config, names);
}

}  // namespace

Settings read_settings(const SettingFlags& flags) {
  Settings settings = {.cache = user_cache_folder().value_or("")};
  const ConfigValues config = read_config(settings, flags);
  for (const Definition& setting : kDefinitions) {
    std::optional<Given> given = from_flag_or_environment(setting, flags);
    if (!given && config.contains(setting.name)) {
      given = {config.at(setting.name),
               {"config", settings.config},
               fmt::format("{} in {}", setting.name, quote(settings.config))};
    }
    settings.sources[setting.name] = given ? given->source : Settings::Source();
    if (given) setting.set(settings, *given);
  }
  return settings;
}

std::string_view name_of(Verify verify) { return kVerifyNames.at(static_cast<size_t>(verify)); }

std::optional<std::string> user_cache_folder() { return xdg_folder("XDG_CACHE_HOME", ".cache"); }

std::optional<std::string> read_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

}  // namespace preheat
