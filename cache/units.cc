#include "cache/units.h"

#include <charconv>
#include <map>
#include <optional>
#include <string>

#include "base/error.h"

namespace preheat {
namespace {

using Units = std::map<std::string, double>;

constexpr double kLargestSize = 0x1p62;
constexpr double kMostSeconds = 200 * 365 * 86400.0;  // whose nanoseconds fit in 64 bits

std::optional<double> parse_quantity(std::string_view text, const Units& units, double most) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  std::string name;
  for (const unsigned char c : std::string_view(end, text.end())) {
    if (std::isspace(c) == 0) name += static_cast<char>(std::tolower(c));
  }
  if (error != std::errc() || !(number >= 0)) return std::nullopt;
  if (number == 0 && name.empty()) return 0;
  const auto unit = units.find(name);
  if (unit == units.end() || number * unit->second > most) return std::nullopt;
  return number * unit->second;
}

}  // namespace

uint64_t parse_bytes(std::string_view text, std::string_view where) {
  Units units = {{"", 1}, {"b", 1}};
  double binary = 1;
  double decimal = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    units[prefix] = units[prefix + "i"] = units[prefix + "ib"] = binary *= 1024;
    units[prefix + "b"] = decimal *= 1000;
  }
  const std::optional<double> bytes = parse_quantity(text, units, kLargestSize);
  if (!bytes) fail(ErrorKind::invalid, "{} is {}, which is not a size; write it as in 500M or 10G", where, quote(text));
  return static_cast<uint64_t>(*bytes);
}

int64_t parse_seconds(std::string_view text, std::string_view where) {
  Units units;
  for (const auto& [name, seconds] :
       Units{{"second", 1}, {"minute", 60}, {"hour", 3600}, {"day", 86400}, {"week", 7 * 86400}}) {
    units[name.substr(0, 1)] = units[name] = units[name + "s"] = seconds;
  }
  // To some tools 6M is six months, and taking it for minutes would empty the store.
  const std::optional<double> seconds = text.ends_with('M') ? std::nullopt : parse_quantity(text, units, kMostSeconds);
  if (!seconds) {
    fail(ErrorKind::invalid, "{} is {}, which is not an age; write it as in 90s, 30m, 12h, 7d or 2w", where,
         quote(text));
  }
  return static_cast<int64_t>(*seconds);
}

}  // namespace preheat
