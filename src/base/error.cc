#include "base/error.h"

namespace preheat {

void throw_error(ErrorKind kind, fmt::string_view message, fmt::format_args args) {
  throw Error(kind, fmt::vformat(message, args));
}

void fail_internal(std::string_view what) {
  fail(ErrorKind::failed, "internal error: {}; this is a bug in Preheat, please report it", what);
}

std::string printable(std::string_view name) {
  std::string text;
  for (size_t i = 0; i < name.size(); ++i) {
    const auto byte = static_cast<unsigned char>(name[i]);
    // U+0080..U+009F, which UTF-8 spells C2 80..C2 9F, are control characters too.
    const bool c1_control = byte == 0xc2 && i + 1 < name.size() && (name[i + 1] & 0xe0) == 0x80;
    if (c1_control) {
      text += fmt::format("\\u{:04x}", static_cast<unsigned char>(name[++i]));
    } else if (byte < 0x20 || byte == 0x7f) {
      text += fmt::format("\\x{:02x}", byte);
    } else {
      text += name[i];
    }
  }
  return text;
}

std::string quote(std::string_view name) { return "'" + printable(name) + "'"; }

}  // namespace preheat
