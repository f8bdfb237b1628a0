#include "onnx/outline.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/hash.h"
#include "onnx/model_file.h"

namespace preheat {
namespace {

using importer::StoredTensor;

// Longer attributes are left to the checksum.
constexpr size_t kLongestShownAttribute = 60;

bool is_weight(const StoredTensor& tensor) {
  const std::optional<DType> dtype = dtype_from_number(tensor.type);
  return (!dtype || is_float(*dtype) || *dtype == DType::i8 || *dtype == DType::u8) &&
         std::ranges::any_of(tensor.shape, [](int64_t size) { return size > 1; });
}

std::string form_of(const StoredTensor& tensor) {
  const std::optional<DType> dtype = dtype_from_number(tensor.type);
  return fmt::format("{} [{}]", dtype ? std::string(name_of(*dtype)) : fmt::format("type {}", tensor.type),
                     fmt::join(tensor.shape, ", "));
}

class Outliner {
 public:
  explicit Outliner(const ExternalDataReader& read_external) : read_external_(read_external) {}

  ModelOutline run(const importer::ModelFile& model) && {
    add("opset", std::to_string(model.opset));
    add_graph("", model);
    for (const auto& [name, function] : model.functions) {
      const std::string prefix = fmt::format("function {}: ", name);
      add_node(prefix,
               {.name = "defaults", .op = fmt::format("opset {}", function.opset), .attributes = function.defaults});
      add_graph(prefix, function);
    }
    return std::move(outline_);
  }

 private:
  void add(std::string name, std::string form, std::string content = "") {
    outline_.structure.push_back({std::move(name), std::move(form), std::move(content)});
  }

  // The checksum of a constant's values. A weight's go into the list of weights instead.
  std::string note_values(const std::string& name, const StoredTensor& tensor) {
    std::string checksum;
    try {
      checksum = xxh3(importer::load_tensor(tensor, read_external_).bytes.view);
    } catch (const Error&) {
      // The import refuses it, if the model uses it.
    }
    if (!is_weight(tensor)) return checksum;
    outline_.weights.push_back({name, form_of(tensor), checksum});
    return "";
  }

  void add_graph(const std::string& prefix, const importer::OnnxGraph& graph) {
    for (const DeclaredInput& input : graph.inputs) {
      add(prefix + "input " + input.name,
          input.shape ? fmt::format("{} [{}]", input.dtype, fmt::join(*input.shape, ", ")) : input.dtype);
    }
    for (const importer::OnnxNode& node : graph.nodes) add_node(prefix, node);
    for (const StoredTensor& tensor : graph.initializers) {
      add(prefix + "tensor " + tensor.name, form_of(tensor), note_values(tensor.name, tensor));
    }
    add(prefix + "outputs", fmt::format("{}", fmt::join(graph.outputs, ", ")));
  }

  void add_node(const std::string& prefix, const importer::OnnxNode& node) {
    std::string form = fmt::format("{} = {}({})", fmt::join(node.outputs, ", "), node.op, fmt::join(node.inputs, ", "));
    std::string hidden;
    for (const importer::Attribute& attribute : node.attributes) {
      std::string text = std::visit([](const auto& value) { return describe(value); }, attribute.value);
      if (const auto* tensor = std::get_if<StoredTensor>(&attribute.value)) {
        hidden += note_values(node.outputs.empty() ? node.name : node.outputs[0], *tensor);
      }
      if (const auto* graph = std::get_if<importer::Subgraph>(&attribute.value)) {
        add_graph(fmt::format("{}{} of {}: ", prefix, attribute.name, node.name), **graph);
      }
      if (!attribute.reference.empty()) text = "@" + attribute.reference;
      if (text.size() > kLongestShownAttribute) hidden += std::exchange(text, "...");
      form += fmt::format(" {}={}", attribute.name, text);
    }
    add(prefix + "node " + node.name, std::move(form), hidden.empty() ? "" : xxh3(hidden));
  }

  static std::string describe(std::monostate /*other*/) { return "?"; }
  static std::string describe(const importer::Subgraph& /*graph*/) { return "graph"; }
  static std::string describe(const StoredTensor& tensor) { return form_of(tensor); }
  template <typename Number>
  static std::string describe(const std::vector<Number>& numbers) {
    return fmt::format("[{}]", fmt::join(numbers, ","));
  }
  static std::string describe(const auto& value) { return fmt::format("{}", value); }

  const ExternalDataReader& read_external_;
  ModelOutline outline_;
};

}  // namespace

ModelOutline outline_model(const Bytes& file, const std::string& label, const ExternalDataReader& read_external) {
  return Outliner(read_external).run(importer::parse_model_file(file, label));
}

}  // namespace preheat
