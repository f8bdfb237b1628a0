#include "base/error.h"
#include "base/file.h"
#include "cache/key_files.h"
#include "cli/arguments.h"
#include "cli/json.h"
#include "cli/text.h"

namespace preheat::cli {
namespace {

struct Shown {
  const char* name;
  Json value;
  std::string text;
};

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// Up to the last @, since a password may hold any character.
std::string hide_credentials(const std::string& url) {
  const size_t scheme_end = url.find("://");
  const size_t at = url.rfind('@');
  if (scheme_end == std::string::npos || at == std::string::npos || at < scheme_end) return url;
  return url.substr(0, scheme_end) + "://***" + url.substr(at);
}

bool is_limited_on_network(const Settings& settings) {
  try {
    return settings.max_size && local_file_system().is_on_network(settings.cache);
  } catch (const FileError&) {
    return false;
  }
}

}  // namespace

void config_command(const Arguments& arguments, Phases& /*phases*/) {
  const Settings settings = read_settings(arguments.settings);
  std::vector<std::string> trusted_keys;
  for (const std::string& source : settings.trusted_keys) trusted_keys.push_back(describe_key_source(source));
  const std::string sign_key = describe_key_source(settings.sign_key);
  const std::string remote = hide_credentials(settings.remote);
  const std::vector<Shown> all = {
      {"config", text_or_null(settings.config), settings.config},
      {"cache", text_or_null(settings.cache), settings.cache},
      {"read_only_caches", Json::array(settings.read_only_caches), join(settings.read_only_caches, ":")},
      {"max_size", settings.max_size, settings.max_size ? format_bytes(*settings.max_size) : ""},
      {"shared", settings.shared, settings.shared ? "true" : "false"},
      {"verify", name_of(settings.verify), std::string(name_of(settings.verify))},
      {"trusted_keys", Json::array(trusted_keys), join(trusted_keys, ":")},
      {"sign_key", text_or_null(sign_key), sign_key},
      {"remote", text_or_null(remote), remote},
      {"remote_timeout", settings.remote_timeout,
       settings.remote_timeout ? fmt::format("{}s", *settings.remote_timeout) : ""},
      {"allow_unsigned", settings.allow_unsigned, settings.allow_unsigned ? "true" : "false"},
      {"rank_timeout", settings.rank_timeout, fmt::format("{}s", settings.rank_timeout)},
      {"nvrtc", text_or_null(settings.nvrtc), settings.nvrtc}};
  Json json = Json::object();
  std::vector<Row> rows = {{"SETTING", "VALUE", "SOURCE"}};
  for (const Shown& shown : all) {
    const Settings::Source& source = settings.sources.at(shown.name);
    json.set(shown.name,
             Json::object({{"value", shown.value}, {"source", source.kind}, {"from", text_or_null(source.name)}}));
    rows.push_back(
        {shown.name, shown.text.empty() ? "none" : printable(shown.text), source.kind + " " + printable(source.name)});
  }
  if (is_limited_on_network(settings)) {
    print_warning("the store is on a network file system, where only `preheat gc` applies max_size");
  }
  if (arguments.json) return json.print();
  print_table(rows);
}

}  // namespace preheat::cli
