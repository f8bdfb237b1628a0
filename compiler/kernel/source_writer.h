#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "base/expr.h"

namespace preheat {

// Stands for the kernel's name in generated source, which is named only once it is complete.
constexpr std::string_view kNamePlaceholder = "@name@";

// A kernel's source and how to launch it.
struct KernelCode {
  std::string source;
  std::string implementation;
  std::vector<Expr> grid;
  int64_t scratch_bytes = 0;  // CPU
  int block_threads = 0;      // CUDA
};

// Indented lines of C.
class SourceWriter {
 public:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::vformat(format, fmt::make_format_args(args...));
    text_ += '\n';
  }

  // A line that ends by opening a block.
  template <typename... Args>
  void open(fmt::format_string<Args...> format, Args&&... args) {
    line("{} {{", fmt::vformat(format, fmt::make_format_args(args...)));
    ++depth_;
  }

  void close(std::string_view after = "") {
    --depth_;
    line("}}{}", after);
  }

  void include(std::string_view file) { (text_ += file) += '\n'; }
  std::string take() { return std::move(text_); }

 private:
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace preheat
