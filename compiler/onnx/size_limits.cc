#include "onnx/size_limits.h"

#include "base/error.h"
#include "base/limits.h"
#include "onnx/wire.h"
#include "onnx_schema.pb.h"

namespace preheat::importer {
namespace {

class NodeCounter {
 public:
  explicit NodeCounter(std::string_view label) : label_(label) {}

  void add_graph(std::string_view graph, int depth) {
    if (depth > kMostNestedGraphs) {
      fail(ErrorKind::invalid,
           "{} nests subgraphs {} or more deep, and the limit is {}; export it with flatter control flow",
           quote(label_), depth, kMostNestedGraphs);
    }
    for_each_message(graph, onnx_pb::GraphProto::kNodeFieldNumber, [&](auto node) { add_node(node, depth); });
  }

  void add_node(std::string_view node, int depth) {
    ++nodes_;
    for_each_message(node, onnx_pb::NodeProto::kAttributeFieldNumber, [&](auto one) { add_attribute(one, depth); });
  }

  void add_attribute(std::string_view attribute, int depth) {
    const auto add_subgraph = [&](std::string_view graph) { add_graph(graph, depth + 1); };
    for_each_message(attribute, onnx_pb::AttributeProto::kGFieldNumber, add_subgraph);
    for_each_message(attribute, onnx_pb::AttributeProto::kGraphsFieldNumber, add_subgraph);
  }

  int64_t nodes() const { return nodes_; }

 private:
  std::string_view label_;
  int64_t nodes_ = 0;
};

}  // namespace

void refuse_oversized_graph(std::string_view file, std::string_view label) {
  NodeCounter counter(label);
  for_each_message(file, onnx_pb::ModelProto::kGraphFieldNumber, [&](auto graph) { counter.add_graph(graph, 0); });
  for_each_message(file, onnx_pb::ModelProto::kFunctionsFieldNumber, [&](std::string_view function) {
    for_each_message(function, onnx_pb::FunctionProto::kNodeFieldNumber, [&](auto node) { counter.add_node(node, 0); });
    for_each_message(function, kFunctionDefaultsField, [&](auto attribute) { counter.add_attribute(attribute, 0); });
  });
  if (counter.nodes() > kMostNodes) {
    fail(ErrorKind::invalid,
         "{} has {} nodes, and the limit is {}; split the model, or unroll fewer steps of its loops", quote(label),
         counter.nodes(), kMostNodes);
  }
}

}  // namespace preheat::importer
