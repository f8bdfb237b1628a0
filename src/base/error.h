#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "preheat/error.h"

namespace preheat {

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view message, fmt::format_args args);

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> message, Args&&... args) {
  throw_error(kind, message, fmt::make_format_args(args...));
}

// For states that no input should lead to.
[[noreturn]] void fail_internal(std::string_view what);

// A name from a user's file, in quotes and with control characters, direction marks and bytes that are not UTF-8
// escaped, so that it stays text on a terminal.
std::string quote(std::string_view name);

// The same without the quotes.
std::string printable(std::string_view name);

}  // namespace preheat
