// A custom operator's spec, read and checked. docs/custom-operators.md describes the file.
#pragma once

#include "onnx/model_file.h"

namespace preheat::importer {

using AttributeValue = std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>>;

struct CustomSpec {
  struct Port {
    std::string name;
    std::string dtype;               // a dtype's name, or one of `types`
    std::vector<std::string> shape;  // each a formula, or "..." and a name for any number of axes
    std::optional<size_t> in_place;  // of an output: the input that it starts as
  };
  struct Attribute {
    std::string name;
    AttributeValue value;  // of its type: the default, if there is one
    bool is_required = false;
  };
  struct Code {
    std::string source;
    std::string tasks = "1";  // a formula
    int threads = 0;
  };

  std::string name;
  std::map<std::string, std::vector<DType>> types;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Attribute> attributes;
  Code c;
  Code cuda;
};

CustomSpec parse_custom_spec(const std::string& name, const CustomOpText& text);

bool is_identifier(std::string_view name);

}  // namespace preheat::importer
