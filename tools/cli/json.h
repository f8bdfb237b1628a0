#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace preheat::cli {

// A JSON value to print. It hides the library, whose header takes seconds to compile, from the commands.
class Json {
 public:
  Json();  // null
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(bool value);
  Json(double value);
  Json(int64_t value);
  Json(std::integral auto value) : Json(static_cast<int64_t>(value)) {}
  template <typename T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}

  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});
  static Json array();
  static Json array(const auto& items, const auto& convert) {
    Json list = array();
    for (const auto& item : items) list.append(convert(item));
    return list;
  }
  static Json array(const auto& items) {
    return array(items, [](const auto& item) { return Json(item); });
  }

  // Copies share their value.
  void set(std::string_view key, const Json& value);
  void append(const Json& value);

  // One line of ASCII.
  std::string text() const;
  // On standard output.
  void print() const;

 private:
  struct Value;
  std::shared_ptr<Value> value_;
};

}  // namespace preheat::cli
