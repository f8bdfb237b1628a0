#include "base/error.h"

#include <bit>
#include <cstdint>
#include <optional>

namespace preheat {
namespace {

struct Character {
  uint32_t code;
  size_t bytes;
};

// Nothing where the text is not UTF-8: a terminal may take such a byte for a control.
std::optional<Character> first_character(std::string_view text) {
  constexpr uint32_t kLeastOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t bytes = std::countl_one(lead);
  if (bytes == 0) return Character{lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return std::nullopt;
  uint32_t code = lead & (0x7f >> bytes);
  for (const char byte : text.substr(1, bytes - 1)) {
    if ((byte & 0xc0) != 0x80) return std::nullopt;
    code = code << 6 | (byte & 0x3f);
  }
  if (code < kLeastOfLength[bytes] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return std::nullopt;
  return Character{code, bytes};
}

// C0 and C1 controls, and the marks that break a line, reorder it or cannot be seen.
bool is_control(uint32_t code) {
  const auto within = [code](uint32_t first, uint32_t last) { return code >= first && code <= last; };
  return code < 0x20 || within(0x7f, 0x9f) || code == 0x61c || code == 0x200b || within(0x200e, 0x200f) ||
         within(0x2028, 0x202e) || within(0x2066, 0x2069) || code == 0xfeff;
}

}  // namespace

void throw_error(ErrorKind kind, fmt::string_view message, fmt::format_args args) {
  throw Error(kind, fmt::vformat(message, args));
}

void fail_internal(std::string_view what) {
  fail(ErrorKind::failed, "internal error: {}; this is a bug in Preheat, please report it", what);
}

std::string printable(std::string_view name) {
  std::string text;
  while (!name.empty()) {
    const std::optional<Character> next = first_character(name);
    const size_t bytes = next ? next->bytes : 1;
    if (next && !is_control(next->code)) {
      text += name.substr(0, bytes);
    } else if (bytes == 1) {
      text += fmt::format("\\x{:02x}", static_cast<unsigned char>(name[0]));
    } else {
      text += fmt::format("\\u{:04x}", next->code);
    }
    name.remove_prefix(bytes);
  }
  return text;
}

std::string quote(std::string_view name) { return "'" + printable(name) + "'"; }

}  // namespace preheat
