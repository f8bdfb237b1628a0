#include "base/error.h"
#include "base/file.h"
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
  const std::vector<Shown> all = {
      {"config", text_or_null(settings.config), settings.config},
      {"cache", text_or_null(settings.cache), settings.cache},
      {"read_only_caches", Json::array(settings.read_only_caches), join(settings.read_only_caches, ":")},
      {"max_size", settings.max_size, settings.max_size ? format_bytes(*settings.max_size) : ""},
      {"shared", settings.shared, settings.shared ? "true" : "false"},
      {"verify", name_of(settings.verify), std::string(name_of(settings.verify))}};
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
