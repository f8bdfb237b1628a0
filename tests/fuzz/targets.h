#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "mutate.h"

namespace preheat::fuzz {

// To add one: a row in targets.cc, seeds in seeds.py, and its component among the sanitized ones in CMakeLists.txt.
struct Target {
  std::string_view name;
  // Returns, or throws an Error that is `invalid` or `corrupt`. Anything else is a fault.
  void (*read)(const Bytes& file);
  std::string (*mutate)(std::string file, std::string_view donor, Random& random);
};

std::span<const Target> targets();

}  // namespace preheat::fuzz
