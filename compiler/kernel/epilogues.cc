#include <set>

#include "kernel/fusion.h"
#include "passes/analysis.h"

namespace preheat {
namespace {

constexpr size_t kLongestEpilogue = 48;

}  // namespace

std::vector<Epilogue> find_epilogues(const Graph& graph) {
  const std::vector<std::vector<NodeId>> users = find_users(graph);
  const std::vector<NodeId> loops = find_loops(graph);
  ConstantAnalysis constants(graph);
  std::vector<bool> is_output(graph.size());
  for (const Port& output : graph.outputs) is_output[output.node] = true;

  std::vector<bool> claimed(graph.size());
  std::vector<Epilogue> epilogues;
  for (NodeId start = 0; start < graph.size(); ++start) {
    if (!is_contraction(graph[start].op) || constants.is_constant(start)) continue;
    // Take the users in order. Wherever none is left over, the nodes so far have a single exit.
    std::vector<NodeId> nodes = {start};
    size_t length = 1;
    std::set<NodeId> pending(users[start].begin(), users[start].end());
    while (!pending.empty() && !is_output[nodes.back()] && nodes.size() < kLongestEpilogue) {
      const NodeId next = pending.extract(pending.begin()).value();
      const Node& node = graph[next];
      const bool fuses = is_scalar_op(node.op) || is_reshape(graph, node) || (node.op == Op::copy && pending.empty());
      if (claimed[next] || !fuses || loops[next] != loops[start]) break;
      nodes.push_back(next);
      if (pending.empty() && (node.op != Op::view || is_output[next])) length = nodes.size();
      if (node.op == Op::copy) break;
      pending.insert(users[next].begin(), users[next].end());
    }
    nodes.resize(length);
    for (const NodeId id : nodes) claimed[id] = true;
    epilogues.push_back({start, std::move(nodes)});
  }
  return epilogues;
}

}  // namespace preheat
