#include "cli/strict_json.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/file.h"

namespace preheat::cli {

using nlohmann::json;

constexpr int kDeepestValue = 5;
// Room for the spaces and comments that a key leaves out.
constexpr size_t kMostJsonFileBytes = 16 << 20;

json parse_strict_json(std::string_view text) {
  std::vector<std::set<std::string>> keys;
  const auto check = [&](int depth, json::parse_event_t event, const json& value) {
    if (depth > kDeepestValue) fail(ErrorKind::invalid, "it nests values too deeply");
    if (event == json::parse_event_t::object_start) keys.emplace_back();
    if (event == json::parse_event_t::object_end) keys.pop_back();
    if (event == json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second)
      fail(ErrorKind::invalid, "it sets {} twice; keep one", quote(value.get<std::string>()));
    return true;
  };
  try {
    return json::parse(text, check, true, true);
  } catch (const json::exception& error) {
    const std::string_view message = error.what();
    fail(ErrorKind::invalid, "it is not JSON in UTF-8: {}", printable(message.substr(message.find(' ') + 1)));
  }
}

std::string read_canonical_json(std::string_view flag, const std::string& path) {
  try {
    const Bytes bytes = read_user_file(path);
    if (bytes.view.size() > kMostJsonFileBytes)
      fail(ErrorKind::invalid, "it is larger than 16 MiB; is it the right file?");
    if (bytes.view.starts_with("\xFF\xFE") || bytes.view.starts_with("\xFE\xFF"))
      fail(ErrorKind::invalid, "it is in UTF-16; save it as UTF-8");
    return parse_strict_json(bytes.view).dump();
  } catch (const Error& error) {
    fail(error.kind(), "{} {}: {}", flag, quote(path), error.what());
  }
}

std::string text_of(const json& object, const char* field) {
  if (!object.contains(field) || !object[field].is_string() || object[field].get<std::string>().empty()) {
    fail(ErrorKind::invalid, "it needs the field '{}', a string{}", field,
         object.contains(field) ? ", not " + printable(object[field].dump().substr(0, 100)) : "");
  }
  return object[field].get<std::string>();
}

void require_only(const json& object, const std::vector<std::string_view>& fields) {
  for (const auto& [name, value] : object.items()) {
    if (std::ranges::count(fields, name) > 0) continue;
    fail(ErrorKind::invalid, "it has the unknown field {}; the fields are {}", quote(name), fmt::join(fields, ", "));
  }
}

}  // namespace preheat::cli
