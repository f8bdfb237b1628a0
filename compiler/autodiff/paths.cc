#include "autodiff/paths.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace preheat::autodiff {
namespace {

bool is_trainable(const Graph& graph, const Node& node) {
  return node.op == Op::weight && node.trained >= 0 && graph.trained[node.trained].role == Trained::Role::weight;
}

bool passes_gradient(const Node& node) {
  return node.op == Op::custom || (is_float(node.dtype) && node.op != Op::floor && node.op != Op::ceil &&
                                   node.op != Op::round && node.op != Op::suppress);
}

// What a loop carries passes from trip to trip through buffers, which its operands do not show.
void refuse_loops(const Graph& graph, const std::vector<bool>& active, const std::vector<bool>& needed,
                  std::span<const std::string> operators) {
  NodeId outermost = 0;
  int depth = 0;
  bool has_active = false;
  bool is_needed = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::loop && depth++ == 0) {
      outermost = id;
      has_active = is_needed = false;
    }
    if (depth > 0 && !node.operands.empty()) {
      has_active = has_active || active[id];
      is_needed = is_needed || needed[id];
    }
    if (node.op == Op::repeat && --depth == 0 && has_active && is_needed)
      refuse_node(graph, outermost, operators, "has a gradient only where its number of trips is fixed, as by --dim");
  }
}

}  // namespace

std::vector<bool> find_active(const Graph& graph) {
  std::vector<bool> active(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool follows = std::ranges::any_of(node.operands, [&](NodeId operand) -> bool { return active[operand]; });
    active[id] = is_trainable(graph, node) || (follows && passes_gradient(node));
  }
  return active;
}

void refuse_node(const Graph& graph, NodeId id, std::span<const std::string> operators, std::string_view why) {
  const Node& node = graph[id];
  const std::string subject =
      node.origins.empty() || node.origins[0] >= std::ssize(operators)
          ? std::string(traits_of(node.op).name)
          : fmt::format("node {} ({})", quote(graph.origins[node.origins[0]]), printable(operators[node.origins[0]]));
  fail(ErrorKind::invalid,
       "--train: {} lies between trainable weights and the loss, and {}; replace it, or list the weights before it "
       "under \"frozen\"",
       subject, why);
}

std::vector<bool> find_reached(const Graph& graph, NodeId loss, std::span<const std::string> operators) {
  const std::vector<bool> active = find_active(graph);
  std::vector<bool> needed(graph.size());
  std::vector<bool> flows(graph.size());
  std::vector<NodeId> dams(graph.size(), -1);  // a node after it at which a gradient stops
  needed[loss] = true;
  flows[loss] = active[loss];
  for (NodeId id = loss; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const NodeId operand : graph[id].operands) {
      needed[operand] = true;
      flows[operand] = flows[operand] || (flows[id] && active[operand]);
      if (active[operand]) dams[operand] = std::max(dams[operand], active[id] ? dams[id] : id);
    }
  }
  refuse_loops(graph, active, needed, operators);
  std::vector<bool> reached(graph.trained.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_trainable(graph, graph[id]) || !needed[id]) continue;
    if (!flows[id]) refuse_node(graph, dams[id], operators);
    reached[graph[id].trained] = true;
  }
  return reached;
}

}  // namespace preheat::autodiff
