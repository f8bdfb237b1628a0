#include <algorithm>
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

// A constant belongs to no branch, so it is shared with what follows its loop, which may make no trip to store it in.
bool is_formula_of_other_loop(const Graph& graph, const std::vector<NodeId>& loops, NodeId id, NodeId loop) {
  return (graph[id].op == Op::splat || graph[id].op == Op::iota) && loops[id] != -1 && loops[id] != loop;
}

// A collective takes its operand's bytes whatever their shape, so a reshape needs no copy.
NodeId dense_source(Graph& graph, NodeId operand) {
  if (graph[operand].op != Op::view) return operand;
  const Op source = graph[graph[operand].operands[0]].op;
  const bool is_stored = source != Op::view && source != Op::splat && source != Op::iota;
  return is_stored && is_reshape(graph, graph[operand]) ? graph[operand].operands[0] : add_copy(graph, operand);
}

// Nor does one between a collective and an output.
NodeId in_place_if_received(Graph& graph, NodeId output) {
  Node node = graph[output];
  if (!is_reshape(graph, node) || !is_collective(graph[node.operands[0]].op)) return output;
  node.op = Op::alias;
  node.index.clear();
  node.in_place = true;
  return graph.add(std::move(node));
}

class Preparation {
 public:
  explicit Preparation(const Graph& graph) : old_(graph), uses_(count_uses(graph)), loops_(find_loops(graph)) {}

  std::optional<NodeId> operator()(Builder& builder, Node node, NodeId old_id) {
    Graph& graph = builder.graph();
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (is_formula_of_other_loop(old_, loops_, old_[old_id].operands[i], loops_[old_id]))
        node.operands[i] = graph.add(graph[node.operands[i]]);
    }
    if (node.op == Op::concat && node.operands.size() > kMostParts)
      return concat_tree(builder, node.operands, node.axes[0]);
    if (node.op == Op::copy && is_spare(old_[old_id].operands[0], old_id)) return node.operands[0];
    if (is_collective(node.op) && !node.operands.empty()) node.operands[0] = dense_source(graph, node.operands[0]);
    if (node.op != Op::custom && !is_contraction(node.op) && !is_line_op(node.op)) return graph.add(std::move(node));
    for (NodeId& operand : std::span(node.operands).subspan(node.in_place ? 1 : 0)) {
      const bool is_view = graph[operand].op == Op::view;
      if (node.op == Op::custom) {
        if (is_view) operand = add_copy(graph, operand);  // a convolution may want the same view in its own order
      } else if (!is_view) {
        const std::pair key(operand, loops_[old_id]);
        if (!copies_.contains(key)) copies_[key] = add_copy(graph, operand);
        operand = copies_[key];
      }
    }
    return graph.add(std::move(node));
  }

 private:
  // A custom operator's result that nothing else reads can be changed where it lies.
  bool is_spare(NodeId source, NodeId copy) const {
    return old_[source].op == Op::alias && uses_[source] == 1 && loops_[source] == loops_[copy] &&
           old_[old_.home_of(source)].op != Op::input;
  }

  const Graph& old_;
  std::vector<int> uses_;
  std::vector<NodeId> loops_;
  std::map<std::pair<NodeId, NodeId>, NodeId> copies_;  // by source and loop
};

void give_outputs_buffers(Graph& graph) {
  // A convolution's image is channels-last and an output is dense, so one value cannot be both.
  std::set<NodeId> taken;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::conv) taken.insert(node.operands[0]);
  }
  for (Port& output : graph.outputs) output.node = in_place_if_received(graph, output.node);
  ConstantAnalysis constants(graph);
  const std::vector<NodeId> loops = find_loops(graph);
  for (int i = 0; i < std::ssize(graph.outputs); ++i) {
    if (std::ranges::count(graph.states, i, &State::output) > 0) continue;
    NodeId& output = graph.outputs[i].node;
    const NodeId home = graph.home_of(output);
    const bool has_kernel = graph[home].op != Op::input && !constants.holds_data(output) &&
                            !is_formula_of_other_loop(graph, loops, output, -1);
    if (!taken.insert(home).second || !has_kernel) output = add_copy(graph, output);
  }
}

}  // namespace

Graph prepare_for_fusion(const Graph& graph) {
  Graph result = rewrite_graph(graph, Preparation(graph), Pinned::are_shown);
  give_outputs_buffers(result);
  return result;
}

}  // namespace preheat
