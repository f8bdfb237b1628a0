#include "passes/rewrite.h"

#include <algorithm>

namespace preheat {
namespace {

// Enough to find one's way back; unbounded lists would make a long chain of views quadratic.
constexpr size_t kMostOrigins = 32;

}  // namespace

Graph rewrite_graph(const Graph& graph, const Rule& rule, Pinned pinned) {
  Graph result = graph.without_nodes();
  Builder builder(result);
  std::vector<NodeId> new_ids(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = new_ids[operand];
    builder.set_origins(node.origins);
    builder.set_condition(node.condition);
    const bool stays = pinned == Pinned::stay && (is_pinned(node.op) || node.in_place);
    const std::optional<NodeId> replacement = stays ? std::nullopt : rule(builder, node, id);
    new_ids[id] = replacement ? *replacement : result.add(std::move(node));
  }
  for (Port& port : result.inputs) port.node = new_ids[port.node];
  for (Port& port : result.outputs) port.node = new_ids[port.node];
  return result;
}

std::vector<int> merge_origins(const std::vector<int>& a, const std::vector<int>& b) {
  std::vector<int> both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  both.resize(std::min(both.size(), kMostOrigins));
  return both;
}

}  // namespace preheat
