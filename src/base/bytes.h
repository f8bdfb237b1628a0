#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace preheat {

// Read-only bytes and whatever keeps them alive: a mapping, a string, a parsed file.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  static Bytes own(std::string text) {
    auto held = std::make_shared<const std::string>(std::move(text));
    return {*held, held};
  }
};

}  // namespace preheat
