// A state lies in one buffer from run to run. An axis whose size changes is strided at its capacity, so that it grows
// without moving, and the graph sees the leading corner of the buffer.
#include <algorithm>
#include <map>
#include <set>

#include "passes/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace preheat {
namespace {

Shape room_for(const Shape& before, const Shape& after) {
  Shape room = before;
  for (size_t axis = 0; axis < room.size(); ++axis) {
    if (before[axis] != after[axis]) room[axis] = std::max(bounds(before[axis]).high, bounds(after[axis]).high);
  }
  return room;
}

class StateKeeper {
 public:
  explicit StateKeeper(const Graph& graph)
      : old_(graph), uses_(count_uses(graph)), graph_(graph.without_nodes()), new_ids_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (is_host_step(graph[id].op)) last_step_ = id;
    }
  }

  Graph run() && {
    for (State& state : graph_.states) plan(state);
    for (NodeId id = 0; id < old_.size(); ++id) new_ids_[id] = rewrite(id);
    for (Port& port : graph_.inputs)
      port.node = buffers_.contains(port.node) ? buffers_[port.node] : new_ids_[port.node];
    builder_.set_origins({});
    builder_.set_condition(1);
    for (Port& port : graph_.outputs) {
      port.node = new_ids_[port.node];
      if (graph_[port.node].op == Op::input) port.node = builder_.copy(port.node);  // before it can change
    }
    finish_states();
    return std::move(graph_);
  }

 private:
  // Whether a node can be worked out in the buffer of its first operand.
  bool can_follow(NodeId id, const Shape& room, bool is_dense) const {
    const Node& node = old_[id];
    if (node.op == Op::concat) return !is_dense;
    if (node.op != Op::scatter)
      return is_dense && (is_pinned(node.op) ? node.op == Op::copy || node.op == Op::alias : is_reshape(old_, node));
    Shape lines = node.shape;
    if (!is_dense) lines[node.axes[0]] = room[node.axes[0]];
    return is_dense || lines == room;
  }

  // The nodes from the input to the output, if each can change the one before it in place. Appending leaves what was
  // there. Anything else needs the old value to have no other reader, and the run to be past refusal.
  std::optional<std::vector<NodeId>> find_chain(NodeId input, NodeId output, const Shape& room) const {
    const bool is_dense = room == old_[input].shape && room == old_[output].shape;
    std::vector<NodeId> chain;
    bool overwrites = false;
    for (NodeId id = output; id != input; id = old_[id].operands[0]) {
      if (!can_follow(id, room, is_dense)) return std::nullopt;
      overwrites |= old_[id].op != Op::concat;
      // A custom operator and the alias of its result both use the operand that it writes.
      const int own_uses = old_[id].op == Op::alias ? 2 : 1;
      if (overwrites && uses_[old_[id].operands[0]] > own_uses) return std::nullopt;
      if (old_[id].op != Op::concat && id < last_step_) return std::nullopt;
      chain.push_back(id);
    }
    return chain;
  }

  void plan(State& state) {
    const NodeId input = old_.inputs[state.input].node;
    const NodeId output = old_.outputs[state.output].node;
    state.before = old_[input].shape;
    state.after = old_[output].shape;
    rooms_[input] = room_for(state.before, state.after);
    const auto chain = find_chain(input, output, rooms_[input]);
    state.is_copied = !chain;
    for (const NodeId id : chain.value_or(std::vector<NodeId>())) buffers_[id];
  }

  NodeId rewrite(NodeId id) {
    Node node = old_[id];
    for (NodeId& operand : node.operands) operand = new_ids_[operand];
    builder_.set_origins(node.origins);
    builder_.set_condition(node.condition);
    const Shape shape = node.shape;
    if (rooms_.contains(id)) {
      node.shape = rooms_[id];
      buffers_[id] = graph_.add(std::move(node));
    } else if (buffers_.contains(id)) {
      buffers_[id] = change_in_place(std::move(node), buffers_.at(old_[id].operands[0]));
    } else {
      return graph_.add(std::move(node));
    }
    return builder_.corner(buffers_[id], shape);
  }

  // Whether the kernel that works out `value` could load from `buffer`, which the one that writes it must not.
  bool may_read(NodeId value, NodeId buffer) const {
    const NodeId home = graph_.home_of(buffer);
    std::set<NodeId> pending = {value};
    while (!pending.empty()) {
      const NodeId id = pending.extract(std::prev(pending.end())).value();
      if (graph_.home_of(id) == home) return true;
      const Node& node = graph_[id];
      if (is_pinned(node.op) || is_contraction(node.op) || is_line_op(node.op)) continue;
      pending.insert(node.operands.begin(), node.operands.end());
    }
    return false;
  }

  NodeId change_in_place(Node node, NodeId buffer) {
    if (node.op == Op::copy) return buffer;
    if (node.op == Op::concat) {
      const int axis = node.axes[0];
      std::vector<Expr> start(node.rank());
      start[axis] = graph_[node.operands[0]].shape[axis];
      const NodeId added = builder_.concat({node.operands.begin() + 1, node.operands.end()}, axis);
      return builder_.update(buffer, may_read(added, buffer) ? builder_.copy(added) : added, std::move(start));
    }
    if (node.op == Op::view) node = {.op = Op::alias, .dtype = node.dtype, .shape = node.shape, .operands = {0}};
    if (node.op == Op::scatter) node.shape = graph_[buffer].shape;
    node.operands[0] = buffer;
    node.in_place = true;
    return graph_.add(std::move(node));
  }

  // Every new value is stored before any state is overwritten, since one may come from another's old value.
  void finish_states() {
    for (const State& state : graph_.states) {
      NodeId& output = graph_.outputs[state.output].node;
      if (state.is_copied) output = builder_.copy(output);
    }
    for (const State& state : graph_.states) {
      NodeId& output = graph_.outputs[state.output].node;
      const NodeId input = graph_.inputs[state.input].node;
      if (state.is_copied) builder_.update(input, output);
      output = state.is_copied ? input : buffers_.at(old_.outputs[state.output].node);
    }
  }

  const Graph& old_;
  const std::vector<int> uses_;
  NodeId last_step_ = -1;
  Graph graph_;
  Builder builder_{graph_};
  std::vector<NodeId> new_ids_;
  std::map<NodeId, Shape> rooms_;     // of the states' inputs
  std::map<NodeId, NodeId> buffers_;  // for an old node that lies in a state: the whole buffer as that node leaves it
};

}  // namespace

Graph keep_states(const Graph& graph) { return StateKeeper(graph).run(); }

}  // namespace preheat
