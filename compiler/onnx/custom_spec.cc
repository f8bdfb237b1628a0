#include "onnx/custom_spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace preheat::importer {
namespace {

using nlohmann::json;

constexpr int kMostBlockThreads = 1024;
constexpr int kUsualBlockThreads = 256;
// With its sizes, these stay within the 4 KiB that CUDA has for parameters.
constexpr size_t kMostPorts = 64;

// One value of the spec, which knows where it stands.
class Field {
 public:
  Field(const json& value, std::string path) : value_(value), path_(std::move(path)) {}

  [[noreturn]] void refuse(std::string_view problem) const {
    fail(ErrorKind::invalid, "{} {}", path_.empty() ? "it" : quote(path_), problem);
  }

  void allow_only(std::initializer_list<std::string_view> names) const {
    for (const auto& [name, member] : members()) {
      if (std::ranges::count(names, name) == 0)
        member.refuse(fmt::format("is no field; use {}", fmt::join(names, ", ")));
    }
  }

  bool has(const char* name) const { return value_.contains(name); }

  Field operator[](const std::string& name) const {
    if (!value_.contains(name)) refuse(fmt::format("needs the field {}", quote(name)));
    return {value_[name], path_.empty() ? name : path_ + "." + name};
  }

  std::vector<std::pair<std::string, Field>> members() const {
    if (!value_.is_object()) refuse("must be an object");
    std::vector<std::pair<std::string, Field>> all;
    for (const auto& member : value_.items()) all.emplace_back(member.key(), (*this)[member.key()]);
    return all;
  }

  std::vector<Field> items() const {
    if (!value_.is_array()) refuse("must be a list");
    std::vector<Field> all;
    for (const json& item : value_) all.emplace_back(item, fmt::format("{}[{}]", path_, all.size()));
    return all;
  }

  std::string text() const {
    if (!value_.is_string()) refuse("must be a string");
    return value_.get<std::string>();
  }

  int64_t integer() const {
    if (!value_.is_number_integer() || (value_.is_number_unsigned() && value_.get<uint64_t>() > INT64_MAX))
      refuse("must be a whole number");
    return value_.get<int64_t>();
  }

  double real() const {
    if (!value_.is_number()) refuse("must be a number");
    return value_.get<double>();
  }

  std::string formula() const { return value_.is_number() ? std::to_string(integer()) : text(); }

  std::string identifier(std::string name) const {
    if (!is_identifier(name)) refuse(fmt::format("has the name {}; use letters, digits and _, as C does", quote(name)));
    return name;
  }

  DType dtype() const {
    const std::optional<DType> found = dtype_from_name(text());
    if (!found) refuse("is no dtype; use one such as f32, f16, i64 or bool, or a name from \"types\"");
    return *found;
  }

 private:
  const json& value_;
  std::string path_;
};

CustomSpec::Port read_port(const Field& field, const CustomSpec& spec) {
  CustomSpec::Port port = {.name = field.identifier(field["name"].text()), .dtype = field["dtype"].text()};
  if (!spec.types.contains(port.dtype)) field["dtype"].dtype();
  for (const Field& axis : field["shape"].items()) {
    port.shape.push_back(axis.formula());
    if (port.shape.back().starts_with("...")) axis.identifier(port.shape.back().substr(3));
  }
  if (std::ranges::count_if(port.shape, [](const std::string& axis) { return axis.starts_with("..."); }) > 1)
    field["shape"].refuse("can have only one entry that starts with ...");
  return port;
}

CustomSpec::Port read_output(const Field& field, const CustomSpec& spec) {
  if (!field.has("in_place")) {
    field.allow_only({"name", "dtype", "shape", "in_place"});
    return read_port(field, spec);
  }
  field.allow_only({"in_place"});
  const auto input = std::ranges::find(spec.inputs, field["in_place"].text(), &CustomSpec::Port::name);
  if (input == spec.inputs.end()) field["in_place"].refuse("names no input");
  const size_t index = input - spec.inputs.begin();
  if (std::ranges::count(spec.outputs, index, &CustomSpec::Port::in_place) > 0)
    field["in_place"].refuse("names an input that another output has");
  return {.name = input->name, .dtype = input->dtype, .in_place = index};
}

CustomSpec::Attribute read_attribute(const std::string& name, const Field& field) {
  field.allow_only({"type", "default"});
  const std::string type = field["type"].text();
  const bool is_required = !field.has("default");
  const auto one = [&](auto read) { return is_required ? decltype((field.*read)())() : (field["default"].*read)(); };
  const auto many = [&](auto read) {
    std::vector<decltype((field.*read)())> values;
    for (const Field& item : is_required ? std::vector<Field>() : field["default"].items())
      values.push_back((item.*read)());
    return values;
  };
  const auto attribute = [&](AttributeValue value) {
    return CustomSpec::Attribute{field.identifier(name), std::move(value), is_required};
  };
  if (type == "int") return attribute(one(&Field::integer));
  if (type == "float") return attribute(one(&Field::real));
  if (type == "string") return attribute(one(&Field::text));
  if (type == "ints") return attribute(many(&Field::integer));
  if (type == "floats") return attribute(many(&Field::real));
  field["type"].refuse("must be int, float, string, ints or floats");
}

void read_code(const Field& root, const CustomOpText& text, CustomSpec& spec) {
  if (!root.has("c") && !root.has("cuda")) root.refuse("needs the field 'c', the field 'cuda', or both");
  if (root.has("c")) {
    root["c"].allow_only({"file", "source", "tasks"});
    spec.c = {text.c, root["c"].has("tasks") ? root["c"]["tasks"].formula() : "1"};
  }
  if (!root.has("cuda")) return;
  const Field cuda = root["cuda"];
  cuda.allow_only({"file", "source", "blocks", "threads"});
  const int64_t threads = cuda.has("threads") ? cuda["threads"].integer() : kUsualBlockThreads;
  if (threads < 1 || threads > kMostBlockThreads) cuda["threads"].refuse("must be from 1 to 1024");
  spec.cuda = {text.cuda, cuda["blocks"].formula(), static_cast<int>(threads)};
}

CustomSpec read_spec(const Field& root, const CustomOpText& text) {
  root.allow_only({"domain", "name", "types", "inputs", "outputs", "attributes", "c", "cuda"});
  const auto members_of = [&](const char* name) {
    return root.has(name) ? root[name].members() : decltype(root.members())();
  };
  CustomSpec spec;
  for (const auto& [name, field] : members_of("types")) {
    if (dtype_from_name(name)) field.refuse("is already a dtype; call it T, say");
    std::vector<DType>& allowed = spec.types[field.identifier(name)];
    for (const Field& item : field.items()) allowed.push_back(item.dtype());
  }
  for (const Field& field : root["inputs"].items()) {
    field.allow_only({"name", "dtype", "shape"});
    spec.inputs.push_back(read_port(field, spec));
  }
  for (const Field& field : root["outputs"].items()) spec.outputs.push_back(read_output(field, spec));
  if (spec.outputs.empty()) root["outputs"].refuse("must not be empty");
  if (spec.inputs.size() + spec.outputs.size() > kMostPorts)
    root.refuse(fmt::format("has more than {} inputs and outputs, which is the limit", kMostPorts));
  for (const auto& [name, field] : members_of("attributes")) spec.attributes.push_back(read_attribute(name, field));
  read_code(root, text, spec);
  return spec;
}

}  // namespace

bool is_identifier(std::string_view name) {
  const auto is_part = [](unsigned char c) { return c < 128 && (std::isalnum(c) != 0 || c == '_'); };
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 && std::ranges::all_of(name, is_part);
}

CustomSpec parse_custom_spec(const std::string& name, const CustomOpText& text) {
  try {
    const json root = json::parse(text.spec, nullptr, false);
    CustomSpec spec = read_spec({root, ""}, text);
    spec.name = name;
    return spec;
  } catch (const Error& error) {
    fail(error.kind(), "in the --custom-op spec of {}, {}", quote(name), error.what());
  }
}

}  // namespace preheat::importer
