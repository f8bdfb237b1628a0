// Micro-batches are partitioned as a mesh axis is, and then unrolled: a collective over them becomes a concatenation or
// a sum. What follows such a collective is the graph's tail, which runs once, after the schedule.
#include "parallel/stages.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/collectives.h"
#include "parallel/dims.h"
#include "parallel/route.h"

namespace preheat::parallel {
namespace {

constexpr int kStageAxis = 0;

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
        transfer(event.pass, event.micro_batch);
      } else if (shape_.stage_of(event.pass) == stage_) {
        compute(event.pass, event.micro_batch);
      }
    }
    ++tag_;
    for (Port& output : result_.graph.outputs) output.node = finish(output.node);
    return std::move(result_);
  }

 private:
  using Instance = std::pair<NodeId, int>;

  Instance instance(NodeId id, int micro_batch) const { return {id, route_.varies[id] ? micro_batch : 0}; }

  void compute(int pass, int micro_batch) {
    Slot& slot = result_.slots.emplace_back(Slot{.chunk = shape_.part_of(pass) / shape_.stages,
                                                 .micro_batch = micro_batch,
                                                 .is_backward = pass >= shape_.parts()});
    for (const NodeId id : route_.nodes[pass]) {
      if (micro_batch > 0 && !route_.varies[id]) continue;
      make(id, micro_batch);
      slot.cost += cost_of(old_, old_[id]);
    }
  }

  void transfer(int pass, int micro_batch) {
    const int sender = shape_.stage_of(pass);
    const int receiver = shape_.stage_of(pass + 1);
    for (const NodeId id : route_.sent[pass]) {
      if (micro_batch > 0 && !route_.varies[id]) continue;
      const Node& node = old_[id];
      builder_.set_origins(node.origins);
      if (stage_ == sender) send(builder_, made_.at({id, micro_batch}), kStageAxis, receiver, tag_);
      if (stage_ == receiver)
        made_[{id, micro_batch}] = recv(builder_, node.dtype, node.shape, kStageAxis, sender, tag_);
    }
  }

  // Only what is appended to a state is passed round, so that it grows in place on every stage.
  bool appends_to_state(NodeId id) const { return old_[id].op == Op::concat && old_.is_state(old_[id].operands[0]); }

  NodeId finish(NodeId output) {
    if (shape_.stages == 1 || !appends_to_state(output)) return share(output);
    Node concat = old_[output];
    for (NodeId& part : concat.operands) part = share(part);
    return made_.contains({output, 0}) ? made_.at({output, 0}) : result_.graph.add(std::move(concat));
  }

  // Gives every stage a value of the one that can make it.
  NodeId share(NodeId id) {
    if (shape_.stages == 1 || route_.last_passes[id] == kFloats) return make(id, 0);
    if (shared_.contains(id)) return shared_.at(id);
    const Node& node = old_[id];
    const int root = shape_.stage_of(route_.last_passes[id]);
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
        } else if (route_.passes[operand.first] == kFloats) {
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
    if (route_.sums_micro_batches(node)) node.axes.pop_back();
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

std::vector<Stage> make_stages(const Graph& graph, const PipelineShape& shape, Parts passes) {
  const Route route(graph, shape, std::move(passes));
  const std::vector<Event> events = order_events(shape);
  std::vector<Stage> stages;
  for (int stage = 0; stage < shape.stages; ++stage) stages.push_back(StageBuilder(route, stage).run(events));
  return stages;
}

}  // namespace preheat::parallel
