#include "parallel/route.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "parallel/roles.h"

namespace preheat::parallel {
namespace {

std::string origin_of(const Graph& graph, const Node& node) {
  return node.origins.empty() ? "a node" : "node " + quote(graph.origins[node.origins[0]]);
}

// What only completes an output is left to the stage that has its parts, which then need not travel.
void float_last_collectives(const MicroBatches& micro, std::vector<bool>& floats) {
  const Graph& graph = micro.graph;
  std::vector<bool> feeds_a_part(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    if (is_collective(graph[id].op) && !micro.varies[id] && !feeds_a_part[id]) floats[id] = true;
    if (floats[id] && !feeds_a_part[id]) continue;
    for (const NodeId operand : graph[id].operands) feeds_a_part[operand] = true;
  }
}

}  // namespace

MicroBatches::MicroBatches(const Graph& graph, const PipelineShape& shape)
    : graph(graph), shape(shape), varies(graph.size()) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    varies[id] = uses_micro_batch(node) || sums_micro_batches(node) ||
                 std::ranges::any_of(node.operands, [&](NodeId operand) -> bool { return varies[operand]; });
    if (joins_micro_batches(node)) varies[id] = node.op != Op::all_gather && node.op != Op::all_reduce;
  }
}

bool MicroBatches::has_their_axis(const Node& node) const {
  return shape.micro_batches > 1 && !node.axes.empty() && node.axes.back() + 1 == std::ssize(graph.mesh.axes);
}

bool MicroBatches::is_micro_batch(const Atom& symbol) const {
  return shape.micro_batches > 1 && symbol.kind == Atom::Kind::dim && symbol.id + 1 == std::ssize(graph.dims);
}

bool MicroBatches::uses_micro_batch(const Node& node) const {
  bool uses = false;
  for (const auto* exprs : {&node.index, &node.guards}) {
    for (const Expr& e : *exprs) for_each_symbol(e, [&](const Atom& symbol) { uses = uses || is_micro_batch(symbol); });
  }
  return uses;
}

std::vector<bool> find_floating(const Graph& graph, const PipelineShape& shape) {
  const MicroBatches micro(graph, shape);
  const std::vector<Role> roles = find_roles(graph);
  const std::vector<bool> unsendable = find_unsendable(graph);
  std::vector<NodeId> joins(graph.size(), -1);  // for a node of the tail, a collective that it follows
  std::vector<bool> floats(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (const NodeId operand : node.operands) joins[id] = std::max(joins[id], joins[operand]);
    if (micro.joins_micro_batches(node)) joins[id] = id;
    if (joins[id] >= 0 && (micro.varies[id] || is_contraction(node.op) || has_effect(node.op) || node.trained >= 0)) {
      fail(ErrorKind::invalid, "--micro-batches: the model needs the whole batch at once after {}, {}",
           origin_of(graph, graph[joins[id]]),
           shape.schedule ? "and a training step can be split only where the loss is a sum or a mean over the batch, "
                            "whose count comes from the inputs alone"
                          : "before its last layers; leave the flag out");
    }
    const bool is_free_view = node.op == Op::view && !unsendable[id] && !unsendable[node.operands[0]];
    floats[id] = joins[id] >= 0 || is_made_on_demand(roles[id]) || is_free_view;
  }
  float_last_collectives(micro, floats);
  return floats;
}

Parts cut_into_parts(const Graph& graph, const PipelineShape& shape, const std::vector<Port>& cuts) {
  const std::vector<bool> floats = find_floating(graph, shape);
  return cuts.empty() ? cut_by_cost(graph, floats, shape.parts()) : cut_at(graph, floats, cuts);
}

Route::Route(const Graph& graph, const PipelineShape& shape, Parts passes)
    : MicroBatches(graph, shape),
      passes(std::move(passes)),
      last_passes(this->passes),
      nodes(shape.passes()),
      sent(shape.passes()) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (last_passes[id] != kFloats) nodes[last_passes[id]].push_back(id);
    for (const NodeId operand : graph[id].operands) last_passes[id] = std::max(last_passes[id], last_passes[operand]);
  }
  find_transfers();
}

// A value goes from pass to pass until every stage that needs it has it.
void Route::find_transfers() {
  std::vector<std::set<int>> needed_on(graph.size());
  for (const Port& output : graph.outputs) {
    if (last_passes[output.node] != kFloats) needed_on[output.node].insert(shape.stage_of(last_passes[output.node]));
  }
  const std::vector<bool> unsendable = find_unsendable(graph);
  for (NodeId id = graph.size(); id-- > 0;) {
    std::set<int> lacking = std::move(needed_on[id]);
    const std::set<int> readers = passes[id] == kFloats ? lacking : std::set{shape.stage_of(passes[id])};
    for (const NodeId operand : graph[id].operands) {
      if (last_passes[operand] != kFloats) needed_on[operand].insert(readers.begin(), readers.end());
    }
    if (passes[id] == kFloats) continue;
    for (int pass = passes[id]; lacking.erase(shape.stage_of(pass)), !lacking.empty(); ++pass) {
      if (unsendable[id]) {
        fail(ErrorKind::invalid,
             "--cut: the result of {} cannot pass between stages, since it is in a branch or is changed in place; cut "
             "elsewhere",
             origin_of(graph, graph[id]));
      }
      sent.at(pass).push_back(id);
    }
  }
  for (std::vector<NodeId>& values : sent) std::ranges::reverse(values);
}

}  // namespace preheat::parallel
