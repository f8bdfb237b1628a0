// Micro-batches are partitioned as a mesh axis is, and then unrolled: a collective over them becomes a concatenation or
// a sum. What follows such a collective is the graph's tail, which runs once, after the schedule.
#include "parallel/stages.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "ir/collectives.h"
#include "parallel/cuts.h"
#include "parallel/dims.h"
#include "parallel/roles.h"

namespace preheat::parallel {
namespace {

constexpr int kStageAxis = 0;

std::string origin_of(const Graph& graph, const Node& node) {
  return node.origins.empty() ? "a node" : "node " + quote(graph.origins[node.origins[0]]);
}

// What all the stages agree on.
class Route {
 public:
  Route(const Graph& graph, const PipelineShape& shape, const std::vector<Port>& cuts)
      : graph(graph), shape(shape), varies(graph.size()), nodes(shape.parts()), sent(shape.parts()) {
    const std::vector<bool> floats = find_floating();
    parts = cuts.empty() ? cut_by_cost(graph, floats, shape.parts()) : cut_at(graph, floats, cuts);
    last_parts = parts;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!floats[id]) nodes[parts[id]].push_back(id);
      for (const NodeId operand : graph[id].operands) last_parts[id] = std::max(last_parts[id], last_parts[operand]);
    }
    find_transfers();
  }

  bool joins_micro_batches(const Node& node) const {
    return shape.micro_batches > 1 && is_collective(node.op) && node.axes.back() + 1 == std::ssize(graph.mesh.axes);
  }

  bool is_micro_batch(const Atom& symbol) const {
    return shape.micro_batches > 1 && symbol.kind == Atom::Kind::dim && symbol.id + 1 == std::ssize(graph.dims);
  }

  bool uses_micro_batch(const Node& node) const {
    bool uses = false;
    for (const auto* exprs : {&node.index, &node.guards}) {
      for (const Expr& e : *exprs)
        for_each_symbol(e, [&](const Atom& symbol) { uses = uses || is_micro_batch(symbol); });
    }
    return uses;
  }

  // Only what is appended to a state is passed round, so that it grows in place on every stage.
  bool appends_to_state(NodeId id) const { return graph[id].op == Op::concat && graph.is_state(graph[id].operands[0]); }

  const Graph& graph;
  const PipelineShape& shape;
  std::vector<bool> varies;  // from one micro-batch to the next
  Parts parts;
  Parts last_parts;                        // after which each node can be made
  std::vector<std::vector<NodeId>> nodes;  // of each part
  std::vector<std::vector<NodeId>> sent;   // from each part to the next

 private:
  std::vector<bool> find_floating() {
    const std::vector<Role> roles = find_roles(graph);
    const std::vector<bool> unsendable = find_unsendable(graph);
    std::vector<NodeId> joins(graph.size(), -1);  // for a node of the tail, a collective that it follows
    std::vector<bool> floats(graph.size());
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      varies[id] = uses_micro_batch(node);
      for (const NodeId operand : node.operands) {
        varies[id] = varies[id] || varies[operand];
        joins[id] = std::max(joins[id], joins[operand]);
      }
      if (joins_micro_batches(node)) {
        joins[id] = id;
        varies[id] = node.op != Op::all_gather && node.op != Op::all_reduce;
      }
      if (joins[id] >= 0 && (varies[id] || is_contraction(node.op) || has_effect(node.op))) {
        fail(ErrorKind::invalid,
             "--micro-batches: the model needs the whole batch at once after {}, before its last layers; leave the "
             "flag out",
             origin_of(graph, graph[joins[id]]));
      }
      const bool is_free_view = node.op == Op::view && !unsendable[id] && !unsendable[node.operands[0]];
      floats[id] = joins[id] >= 0 || is_made_on_demand(roles[id]) || is_free_view;
    }
    float_last_collectives(floats);
    return floats;
  }

  // What only completes an output is left to the stage that has its parts, which then need not travel.
  void float_last_collectives(std::vector<bool>& floats) const {
    std::vector<bool> feeds_a_part(graph.size());
    for (NodeId id = graph.size(); id-- > 0;) {
      if (is_collective(graph[id].op) && !varies[id] && !feeds_a_part[id]) floats[id] = true;
      if (floats[id] && !feeds_a_part[id]) continue;
      for (const NodeId operand : graph[id].operands) feeds_a_part[operand] = true;
    }
  }

  // A value passes from part to part until every stage that needs it has it.
  void find_transfers() {
    std::vector<std::set<int>> needed_in(graph.size());
    for (const Port& output : graph.outputs) {
      if (last_parts[output.node] != kFloats) needed_in[output.node].insert(last_parts[output.node]);
    }
    const std::vector<bool> unsendable = find_unsendable(graph);
    for (NodeId id = graph.size(); id-- > 0;) {
      const std::set<int> readers = parts[id] == kFloats ? std::move(needed_in[id]) : std::set{parts[id]};
      for (const NodeId operand : graph[id].operands) {
        if (last_parts[operand] != kFloats) needed_in[operand].insert(readers.begin(), readers.end());
      }
      if (parts[id] == kFloats) continue;
      int hops = 0;
      for (const int part : needed_in[id]) hops = std::max(hops, shape.stage_of(part - parts[id]));
      if (hops > 0 && unsendable[id]) {
        fail(ErrorKind::invalid,
             "--cut: the result of {} cannot pass between stages, since it is in a branch or is changed in place; cut "
             "elsewhere",
             origin_of(graph, graph[id]));
      }
      for (int hop = 0; hop < hops; ++hop) sent[parts[id] + hop].push_back(id);
    }
    for (std::vector<NodeId>& values : sent) std::ranges::reverse(values);
  }
};

class StageBuilder {
 public:
  StageBuilder(const Route& route, int stage)
      : route_(route), old_(route.graph), shape_(route.shape), stage_(stage), result_{old_.without_nodes()} {
    if (shape_.micro_batches == 1) return;
    result_.graph.dims.pop_back();
    result_.graph.mesh.axes.pop_back();
  }

  Stage run(const std::vector<Event>& events) && {
    for (Port& input : result_.graph.inputs) input.node = make(input.node, 0);
    for (const Event& event : events) {
      ++tag_;
      if (event.is_transfer) {
        transfer(event.part, event.micro_batch);
      } else if (shape_.stage_of(event.part) == stage_) {
        compute(event.part, event.micro_batch);
      }
    }
    ++tag_;
    for (Port& output : result_.graph.outputs) output.node = finish(output.node);
    return std::move(result_);
  }

 private:
  using Instance = std::pair<NodeId, int>;

  Instance instance(NodeId id, int micro_batch) const { return {id, route_.varies[id] ? micro_batch : 0}; }

  void compute(int part, int micro_batch) {
    Slot& slot = result_.slots.emplace_back(Slot{.chunk = part / shape_.stages, .micro_batch = micro_batch});
    for (const NodeId id : route_.nodes[part]) {
      if (micro_batch > 0 && !route_.varies[id]) continue;
      make(id, micro_batch);
      slot.cost += cost_of(old_, old_[id]);
    }
  }

  void transfer(int part, int micro_batch) {
    const int sender = shape_.stage_of(part);
    const int receiver = shape_.stage_of(part + 1);
    for (const NodeId id : route_.sent[part]) {
      if (micro_batch > 0 && !route_.varies[id]) continue;
      const Node& node = old_[id];
      builder_.set_origins(node.origins);
      if (stage_ == sender) send(builder_, made_.at({id, micro_batch}), kStageAxis, receiver, tag_);
      if (stage_ == receiver)
        made_[{id, micro_batch}] = recv(builder_, node.dtype, node.shape, kStageAxis, sender, tag_);
    }
  }

  NodeId finish(NodeId output) {
    if (shape_.stages == 1 || !route_.appends_to_state(output)) return share(output);
    Node concat = old_[output];
    for (NodeId& part : concat.operands) part = share(part);
    return made_.contains({output, 0}) ? made_.at({output, 0}) : result_.graph.add(std::move(concat));
  }

  // Gives every stage a value of the one that can make it.
  NodeId share(NodeId id) {
    if (shape_.stages == 1 || route_.last_parts[id] == kFloats) return make(id, 0);
    if (shared_.contains(id)) return shared_.at(id);
    const Node& node = old_[id];
    const int root = shape_.stage_of(route_.last_parts[id]);
    const std::optional<NodeId> own = stage_ == root ? std::optional(make(id, 0)) : std::nullopt;
    builder_.set_origins(node.origins);
    return shared_[id] = own ? broadcast_from(builder_, *own, root, {kStageAxis})
                             : receive_broadcast(builder_, node.dtype, node.shape, root, {kStageAxis});
  }

  std::vector<Instance> operands_of(const Instance& wanted) const {
    const Node& node = old_[wanted.first];
    std::vector<Instance> operands;
    if (route_.joins_micro_batches(node)) {
      for (int micro = 0; micro < shape_.micro_batches; ++micro) operands.push_back(instance(node.operands[0], micro));
    } else {
      for (const NodeId operand : node.operands) operands.push_back(instance(operand, wanted.second));
    }
    return operands;
  }

  // Adds a node for one micro-batch, after whichever floating nodes it needs.
  NodeId make(NodeId id, int micro_batch) {
    for (std::vector<Instance> pending = {instance(id, micro_batch)}; !pending.empty();) {
      const Instance next = pending.back();
      const size_t before = pending.size();
      std::vector<NodeId> operands;
      for (const Instance& operand : made_.contains(next) ? std::vector<Instance>() : operands_of(next)) {
        if (made_.contains(operand)) {
          operands.push_back(made_.at(operand));
        } else if (route_.parts[operand.first] == kFloats) {
          pending.push_back(operand);
        } else {
          fail_internal("a stage lacks a value that it needs");
        }
      }
      if (pending.size() > before) continue;
      if (!made_.contains(next)) made_[next] = add(old_[next.first], next.second, std::move(operands));
      pending.pop_back();
    }
    return made_.at(instance(id, micro_batch));
  }

  NodeId add(Node node, int micro_batch, std::vector<NodeId> operands) {
    if (route_.joins_micro_batches(node)) return join(node, std::move(operands));
    if (route_.uses_micro_batch(node)) {
      replace_dims(node,
                   [&](const Atom& dim) { return route_.is_micro_batch(dim) ? micro_batch : Expr::from_atom(dim); });
    }
    // A bucket of collectives from two turns would make the first wait for the second.
    if (is_collective(node.op)) node.tag = tag_;
    node.operands = std::move(operands);
    return result_.graph.add(std::move(node));
  }

  NodeId join(const Node& collective, std::vector<NodeId> values) {
    builder_.set_origins(collective.origins);
    if (collective.op == Op::all_gather) {
      Shape one = collective.shape;
      one[0] = 1;
      for (NodeId& value : values) value = builder_.broadcast(value, one);
      return builder_.concat(std::move(values), 0);
    }
    NodeId total = values[0];
    for (const NodeId value : std::span(values).subspan(1)) total = builder_.scalar(collective.combine, {total, value});
    return all_reduce(builder_, collective.combine, total, {collective.axes.begin(), collective.axes.end() - 1});
  }

  const Route& route_;
  const Graph& old_;
  const PipelineShape& shape_;
  const int stage_;
  Stage result_;
  Builder builder_{result_.graph};
  int64_t tag_ = 0;  // counts the events of all the stages
  std::map<Instance, NodeId> made_;
  std::map<NodeId, NodeId> shared_;
};

}  // namespace

std::vector<Stage> make_stages(const Graph& graph, const PipelineShape& shape, const std::vector<Port>& cuts) {
  const Route route(graph, shape, cuts);
  const std::vector<Event> events = order_events(shape);
  std::vector<Stage> stages;
  for (int stage = 0; stage < shape.stages; ++stage) stages.push_back(StageBuilder(route, stage).run(events));
  return stages;
}

}  // namespace preheat::parallel
