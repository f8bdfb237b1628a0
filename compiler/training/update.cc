#include "training/update.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/collectives.h"
#include "training/clipping.h"
#include "training/optimizer.h"

namespace preheat::training {
namespace {

// Past those of the passes, so that these collectives share no bucket with them.
constexpr int64_t kUpdateTag = int64_t{1} << 30;
// A collective can join a bucket only from the arena, which is worth a copy of this many elements.
constexpr int64_t kMostCopied = 1 << 16;
constexpr int kStages = 0;  // the mesh axis

// What all the stages agree on about one weight.
struct Weight {
  std::vector<Trained::Split> shards;  // the optimizer's, which follow those that the passes read it in
  std::vector<int> moments;            // in Graph::trained
};

Shape part_shape(const Trained& tensor, const Mesh& mesh) {
  Shape shape(tensor.shape.begin(), tensor.shape.end());
  for (const Trained::Split& split : tensor.splits)
    shape[split.axis] = floor_div(shape[split.axis], mesh.axes[split.mesh_axis].size);
  return shape;
}

// Ranks that would all make the same update each make a part of it, where an axis divides among them.
std::vector<Trained::Split> add_shards(Trained& tensor, const std::set<int>& mesh_axes, const Mesh& mesh) {
  std::vector<Trained::Split> shards;
  for (const int mesh_axis : mesh_axes) {
    const Shape shape = part_shape(tensor, mesh);
    const int ranks = mesh.axes[mesh_axis].size;
    const auto found = std::ranges::find_if(shape, [&](const Expr& size) { return is_multiple_of(size, ranks); });
    if (found == shape.end()) continue;
    shards.push_back({mesh_axis, static_cast<int>(found - shape.begin()), found->constant_term() / ranks});
    tensor.splits.push_back(shards.back());
  }
  return shards;
}

std::map<int, Weight> plan_tensors(std::span<const parallel::Stage> stages, const Optimizer& optimizer,
                                   std::vector<Trained>& tensors) {
  std::vector<std::set<int>> holders(tensors.size());
  std::vector<std::set<int>> summed_over(tensors.size());
  for (int stage = 0; stage < std::ssize(stages); ++stage) {
    for (const Node& node : stages[stage].graph.nodes) {
      if (node.trained < 0) continue;
      holders[node.trained].insert(stage);
      summed_over[node.trained].insert(node.axes.begin(), node.axes.end());
    }
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].role != Trained::Role::weight) holders[i].insert(stage);
    }
  }
  std::map<int, Weight> weights;
  for (int i = 0; i < std::ssize(holders); ++i) {
    // Simplifying may have removed a weight's last use.
    tensors[i].stages = holders[i].empty() ? std::vector{0} : std::vector(holders[i].begin(), holders[i].end());
    if (tensors[i].role != Trained::Role::weight) continue;
    Weight& weight = weights[i];
    if (optimizer.is_sharded) weight.shards = add_shards(tensors[i], summed_over[i], stages[0].graph.mesh);
    for (const std::string_view name : moments_of(optimizer)) {
      Trained moment = tensors[i];
      moment.name = "optimizer." + std::string(name) + "." + moment.name;
      moment.role = Trained::Role::optimizer;
      moment.initial = nullptr;
      weight.moments.push_back(static_cast<int>(tensors.size()));
      tensors.push_back(std::move(moment));
    }
  }
  return weights;
}

class StepCompleter {
 public:
  StepCompleter(const Graph& graph, int stage, const std::vector<Trained>& tensors,
                const std::map<int, Weight>& weights, const Settings& settings)
      : old_(graph), stage_(stage), weights_(weights), settings_(settings), graph_(graph.without_nodes()) {
    graph_.trained = tensors;
  }

  Graph run() && {
    for (int i = 0; i < std::ssize(graph_.trained); ++i) {
      const Trained& tensor = graph_.trained[i];
      if (std::ranges::count(tensor.stages, stage_) == 0) continue;
      variables_[i] = builder_.variable(tensor.dtype, part_shape(tensor, graph_.mesh));
      graph_.nodes.back().trained = i;
    }
    copy_passes();
    builder_.set_origins({static_cast<int>(graph_.origins.size())});
    graph_.origins.emplace_back("optimizer");
    builder_.set_condition(1);
    const NodeId first = graph_.size();
    const std::vector<Port> statistics = settle_outputs();
    std::vector<Gradient> gradients = sum_gradients();
    if (settings_.clip_norm) clip_gradients(builder_, stage_, *settings_.clip_norm, gradients);

    for (const Port& next : statistics) builder_.update(variables_.at(next.trained), next.node);
    const Tensor step(builder_, builder_.update(variables_.at(0), (variable(0) + 1).id()));
    const Tensor rate(builder_, std::ranges::find(graph_.inputs, kLearningRate, &Port::name)->node);
    const Updater updater(settings_.optimizer, rate, step);
    for (const auto& [index, gradient] : gradients) {
      std::vector<Tensor> moments;
      for (const int moment : weights_.at(index).moments) moments.push_back(variable(moment));
      updater.update(graph_.trained[index].name, variable(index), moments, gradient);
    }
    for (Node& node : std::span(graph_.nodes).subspan(first)) {
      if (is_collective(node.op)) node.tag = kUpdateTag;
    }
    return std::move(graph_);
  }

 private:
  Tensor variable(int index) { return {builder_, variables_.at(index)}; }

  void copy_passes() {
    std::vector<NodeId> new_ids;
    for (Node node : old_.nodes) {
      for (NodeId& operand : node.operands) operand = new_ids[operand];
      builder_.set_origins(node.origins);
      builder_.set_condition(node.condition);
      new_ids.push_back(node.trained < 0        ? graph_.add(std::move(node))
                        : node.op == Op::weight ? read(node)
                                                : accumulate(node));
    }
    for (Port& port : graph_.inputs) port.node = new_ids[port.node];
    for (Port& port : graph_.outputs) port.node = new_ids[port.node];
  }

  NodeId read(const Node& weight) {
    NodeId value = builder_.cast(variables_.at(weight.trained), weight.dtype);
    if (!weights_.contains(weight.trained)) return value;
    const std::vector<Trained::Split>& shards = weights_.at(weight.trained).shards;
    if (!shards.empty() && product(builder_.shape(value)).constant_term() <= kMostCopied) value = builder_.copy(value);
    for (auto shard = shards.rbegin(); shard != shards.rend(); ++shard)
      value = all_gather(builder_, value, shard->axis, {shard->mesh_axis});
    return value;
  }

  // Each sum is stored where its term arises, or it would keep the activations behind that alive until the update.
  NodeId accumulate(const Node& copy) {
    const DType dtype = graph_.trained[copy.trained].dtype;
    const auto [sum, is_first] = sums_[copy.trained].try_emplace(copy.axes);
    Node term = graph_[copy.operands[0]];
    // The few rows of an embedding that a batch uses are added where the sum lies.
    if (term.op == Op::scatter && term.combine == Op::add && graph_[term.operands[0]].op == Op::splat &&
        graph_[term.operands[0]].value == Scalar() && term.dtype == dtype) {
      term.operands[0] = is_first ? builder_.copy(term.operands[0]) : sum->second;
      term.in_place = true;
      return sum->second = builder_.add(std::move(term));
    }
    const NodeId wide = builder_.cast(copy.operands[0], dtype);
    return sum->second = builder_.copy(is_first ? wide : builder_.scalar(Op::add, {sum->second, wide}));
  }

  // Stores what could otherwise be read from a variable after it has changed, and takes the statistics out.
  std::vector<Port> settle_outputs() {
    std::vector<Port> statistics;
    for (Port& output : graph_.outputs) {
      if (output.trained >= 0) {
        const NodeId next = builder_.cast(output.node, graph_.trained[output.trained].dtype);
        statistics.push_back({output.name, builder_.copy(next), output.trained});
        continue;
      }
      NodeId source = output.node;
      while (graph_[source].op == Op::view) source = graph_[source].operands[0];
      if (graph_[source].op == Op::variable) output.node = builder_.copy(output.node);
    }
    std::erase_if(graph_.outputs, [](const Port& output) { return output.trained >= 0; });
    return statistics;
  }

  // The rank's shard of the sum of `term` over the ranks of `group`.
  Tensor sum_over(NodeId term, Group group, const Weight& weight) {
    for (const Trained::Split& shard : weight.shards) {
      const Expr start = coordinate_on(builder_, shard.mesh_axis) * shard.run;
      term = std::erase(group, shard.mesh_axis) > 0
                 ? reduce_scatter(builder_, Op::add, term, shard.axis, {shard.mesh_axis})
                 : builder_.slice(term, shard.axis, start, shard.run);
    }
    return {builder_, all_reduce(builder_, Op::add, term, group)};
  }

  // In the order in which the backward pass completes them, which is the order of the buckets and of the updates.
  std::vector<Gradient> sum_gradients() {
    std::vector<std::pair<NodeId, int>> order;
    for (const auto& [index, weight] : weights_) {
      if (!variables_.contains(index)) continue;
      order.emplace_back(0, index);
      for (const auto& [group, sum] : sums_[index]) order.back().first = std::max(order.back().first, sum);
    }
    std::ranges::sort(order);
    std::map<int, Tensor> totals;
    for (const auto& [ready_at, index] : order) {
      std::optional<Tensor> total;
      for (const auto& [group, sum] : sums_[index]) {
        const Tensor term = sum_over(sum, group, weights_.at(index));
        total = total ? *total + term : term;
      }
      totals.emplace(index, total ? *total : variable(index).filled(0));
    }
    for (auto& [index, total] : totals) total = sum_over_stages(total, graph_.trained[index].stages);
    std::vector<Gradient> gradients;
    for (const auto& [ready_at, index] : order) gradients.emplace_back(index, totals.at(index));
    return gradients;
  }

  // The first stage that has a tied weight adds its gradients up, and hands the sum back.
  Tensor sum_over_stages(Tensor own, const std::vector<int>& stages) {
    const auto receive = [&](int stage) {
      return own.sibling(recv(builder_, own.dtype(), own.shape(), kStages, stage, kUpdateTag));
    };
    if (stage_ != stages[0]) {
      send(builder_, own.id(), kStages, stages[0], kUpdateTag);
      return receive(stages[0]);
    }
    Tensor sum = own;
    for (const int stage : std::span(stages).subspan(1)) sum = sum + receive(stage);
    for (const int stage : std::span(stages).subspan(1)) send(builder_, sum.id(), kStages, stage, kUpdateTag);
    return sum;
  }

  const Graph& old_;
  const int stage_;
  const std::map<int, Weight>& weights_;
  const Settings& settings_;
  Graph graph_;
  Builder builder_{graph_};
  std::map<int, NodeId> variables_;
  std::map<int, std::map<Group, NodeId>>
      sums_;  // of each weight's terms, by the ranks that they are yet to be summed over
};

}  // namespace

void add_updates(std::span<parallel::Stage> stages, const Settings& settings) {
  std::vector<Trained> tensors = stages[0].graph.trained;
  const std::map<int, Weight> weights = plan_tensors(stages, settings.optimizer, tensors);
  for (int stage = 0; stage < std::ssize(stages); ++stage)
    stages[stage].graph = StepCompleter(stages[stage].graph, stage, tensors, weights, settings).run();
}

}  // namespace preheat::training
