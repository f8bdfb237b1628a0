#include <map>
#include <set>

#include "kernel/fusion.h"
#include "passes/analysis.h"
#include "passes/rewrite.h"

namespace preheat {
namespace {

// A kernel tests every part for every element, so longer concatenations become a tree.
constexpr size_t kMostParts = 16;

NodeId add_copy(Graph& graph, NodeId source) {
  const Node& node = graph[source];
  return graph.add({.op = Op::view,
                    .dtype = node.dtype,
                    .shape = node.shape,
                    .operands = {source},
                    .index = axis_vars(node.shape),
                    .condition = node.condition});
}

NodeId concat_tree(Builder& builder, std::vector<NodeId> parts, int axis) {
  while (parts.size() > kMostParts) {
    std::vector<NodeId> joined;
    for (size_t first = 0; first < parts.size(); first += kMostParts) {
      const size_t last = std::min(first + kMostParts, parts.size());
      joined.push_back(builder.concat({parts.begin() + first, parts.begin() + last}, axis));
    }
    parts = std::move(joined);
  }
  return builder.concat(std::move(parts), axis);
}

}  // namespace

Graph prepare_for_fusion(const Graph& graph) {
  std::map<NodeId, NodeId> copies;
  Graph result = rewrite_graph(graph, [&](Builder& builder, Node node, NodeId) -> std::optional<NodeId> {
    if (node.op == Op::concat && node.operands.size() > kMostParts)
      return concat_tree(builder, node.operands, node.axes[0]);
    if (!is_contraction(node.op) && !is_line_op(node.op)) return std::nullopt;
    for (NodeId& operand : node.operands) {
      if (builder[operand].op == Op::view) continue;
      if (!copies.contains(operand)) copies[operand] = add_copy(builder.graph(), operand);
      operand = copies[operand];
    }
    return builder.graph().add(std::move(node));
  });

  // A convolution's image is channels-last and an output is dense, so one value cannot be both.
  std::set<NodeId> taken;
  for (const Node& node : result.nodes) {
    if (node.op == Op::conv) taken.insert(node.operands[0]);
  }
  ConstantAnalysis constants(result);
  for (Port& output : result.outputs) {
    const bool has_kernel = result[output.node].op != Op::input && !constants.holds_data(output.node);
    if (!taken.insert(output.node).second || !has_kernel) output.node = add_copy(result, output.node);
  }
  return result;
}

}  // namespace preheat
