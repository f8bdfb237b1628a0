#pragma once

#include <cuda.h>
#include <fmt/core.h>

#include <string>

namespace gpusim {

// Unwinds to the driver call, which prints the message and returns the code.
struct Fault {
  CUresult code;
  std::string message;
};

template <typename... Args>
[[noreturn]] void fail(CUresult code, fmt::format_string<Args...> message, Args&&... args) {
  throw Fault{code, fmt::vformat(message, fmt::make_format_args(args...))};
}

}  // namespace gpusim
