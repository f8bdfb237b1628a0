#include "cli/json.h"

#include <cstdio>
#include <nlohmann/json.hpp>

namespace preheat::cli {

struct Json::Value {
  nlohmann::ordered_json json;
};

Json::Json() : value_(std::make_shared<Value>()) {}
Json::Json(std::string_view text) : Json() { value_->json = text; }
Json::Json(bool value) : Json() { value_->json = value; }
Json::Json(double value) : Json() { value_->json = value; }
Json::Json(int64_t value) : Json() { value_->json = value; }

Json Json::object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json object;
  object.value_->json = nlohmann::ordered_json::object();
  for (const auto& [key, value] : members) object.set(key, value);
  return object;
}

Json Json::array() {
  Json array;
  array.value_->json = nlohmann::ordered_json::array();
  return array;
}

void Json::set(std::string_view key, const Json& value) { value_->json[std::string(key)] = value.value_->json; }

void Json::append(const Json& value) { value_->json.push_back(value.value_->json); }

std::string Json::text() const {
  return value_->json.dump(-1, ' ', true, nlohmann::ordered_json::error_handler_t::replace);
}

void Json::print() const { std::puts(text().c_str()); }

}  // namespace preheat::cli
