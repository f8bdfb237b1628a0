#pragma once

#include <string>

namespace preheat {

// A custom operator as --custom-op gives it. A source is empty where there is none.
struct CustomOpText {
  std::string spec;  // JSON in one spelling, without the sources or their files' names
  std::string c;
  std::string cuda;
};

}  // namespace preheat
