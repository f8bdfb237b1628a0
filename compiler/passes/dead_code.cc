#include "passes/passes.h"
#include "passes/rewrite.h"

namespace preheat {

Graph remove_dead_code(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (const Port& output : graph.outputs) live[output.node] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!live[id] && graph[id].op != Op::measure) continue;
    for (const NodeId operand : graph[id].operands) live[operand] = true;
  }
  constexpr NodeId kDropped = -1;
  return rewrite_graph(
      graph, [&](Builder&, const Node&, NodeId id) { return live[id] ? std::nullopt : std::optional(kDropped); });
}

}  // namespace preheat
