#include "parallel/propagation.h"

#include <algorithm>

#include "passes/analysis.h"

namespace preheat::parallel {
namespace {

// No block of a model is this large, and the limit keeps trying every product linear in the graph.
constexpr size_t kLargestTrial = 1024;

}  // namespace

Propagation::Propagation(const Graph& graph)
    : graph_(graph),
      roles_(find_roles(graph)),
      users_(find_users(graph)),
      work_(graph.size(), std::vector<std::optional<Share>>(graph.mesh.axes.size())),
      pending_(graph.mesh.axes.size()) {}

Layout Propagation::work_of(NodeId id) const {
  Layout layout;
  for (const std::optional<Share>& share : work_[id]) layout.push_back(share.value_or(Share()));
  return layout;
}

bool Propagation::can_decide(NodeId id, int mesh_axis, const Share& work) const {
  if (is_decided(id, mesh_axis) || roles_[id] == Role::constant || roles_[id] == Role::fixed) return false;
  if (!work.is_split()) return true;
  Layout layout = work_of(id);
  if (!fits(work_shape(graph_, graph_[id]), graph_.mesh, layout, mesh_axis, work)) return false;
  layout[mesh_axis] = work;
  return operand_layouts(graph_, graph_[id], layout).has_value();
}

bool Propagation::decide(NodeId id, int mesh_axis, const Share& work) {
  if (!can_decide(id, mesh_axis, work)) return false;
  work_[id][mesh_axis] = work;
  decided_.push_back(id);
  if (!work.is_whole()) pending_[mesh_axis].readers.insert(id);
  if (result_share(graph_[id], work).is_split()) pending_[mesh_axis].users.insert(users_[id].begin(), users_[id].end());
  return true;
}

bool Propagation::decide_summed(NodeId id, int mesh_axis) {
  const Shape shape = work_shape(graph_, graph_[id]);
  const Layout others = work_of(id);
  for (int axis = graph_[id].rank(); axis < std::ssize(shape); ++axis) {
    const std::vector<int> outer = splits_along(graph_.mesh, others, axis);
    const auto run =
        exact_quotient(outer.empty() ? shape[axis] : others[outer.back()].run, graph_.mesh.axes[mesh_axis].size);
    if (run && decide(id, mesh_axis, Share::split(axis, *run))) return true;
  }
  return false;
}

void Propagation::claim_layer(NodeId id, int mesh_axis) {
  const auto is_variable = [&](NodeId operand) { return roles_[operand] != Role::constant; };
  for (Share work = work_of(id, mesh_axis); work.is_split();) {
    const Node& node = graph_[id];
    const auto wanted = operand_shares(graph_, node, work, graph_.mesh.axes[mesh_axis].size);
    if (!wanted || std::ranges::count_if(node.operands, is_variable) != 1) return;
    const size_t source = std::ranges::find_if(node.operands, is_variable) - node.operands.begin();
    if (is_contraction(node.op)) {
      if ((*wanted)[source].is_whole()) decide(id, mesh_axis, work);
      return;
    }
    id = node.operands[source];
    work = (*wanted)[source];
  }
}

void Propagation::spread(int mesh_axis) {
  while (take_step(mesh_axis)) {
  }
}

// In the order of the graph, so that a node sees all that its operands will say.
bool Propagation::take_step(int mesh_axis) {
  auto& [users, readers] = pending_[mesh_axis];
  if (!users.empty()) {
    follow_operands(users.extract(users.begin()).value(), mesh_axis);
  } else if (!readers.empty()) {
    lead_operands(readers.extract(std::prev(readers.end())).value(), mesh_axis);
  } else {
    return false;
  }
  return true;
}

Propagation::Trial Propagation::try_summed(NodeId product, int mesh_axis) {
  decided_.clear();
  bool is_block = decide_summed(product, mesh_axis);
  for (size_t seen = 1; is_block && take_step(mesh_axis);) {
    for (; seen < decided_.size(); ++seen) {
      const Node& node = graph_[decided_[seen]];
      if (seen > kLargestTrial || (is_contraction(node.op) && is_summed(node, work_of(decided_[seen], mesh_axis))))
        is_block = false;
    }
  }
  Trial trial;
  for (const NodeId id : decided_) {
    if (is_block) trial.emplace_back(id, work_of(id, mesh_axis));
    work_[id][mesh_axis].reset();
  }
  pending_[mesh_axis] = {};
  return trial;
}

// The bytes that must be moved for the node to work so.
int64_t Propagation::cost_of(NodeId id, int mesh_axis, const Share& work) const {
  const Node& node = graph_[id];
  const std::vector<Share> wanted = *operand_shares(graph_, node, work, graph_.mesh.axes[mesh_axis].size);
  int64_t cost = is_summed(node, work) ? 2 * most_bytes(node.dtype, node.shape) : 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Node& operand = graph_[node.operands[i]];
    const Share given = result_share(operand, work_of(node.operands[i], mesh_axis));
    if (is_made_on_demand(roles_[node.operands[i]]) || !given.is_split() || given == wanted[i]) continue;
    const Node& source = operand.op == Op::view ? graph_[operand.operands[0]] : operand;
    cost += std::min(most_bytes(operand.dtype, operand.shape), most_bytes(source.dtype, source.shape));
  }
  return cost;
}

void Propagation::follow_operands(NodeId id, int mesh_axis) {
  if (is_decided(id, mesh_axis) || roles_[id] == Role::fixed) return;
  const Node& node = graph_[id];
  std::vector<Share> choices;
  for (int i = 0; i < std::ssize(node.operands); ++i) {
    const NodeId operand = node.operands[i];
    const Share given = result_share(graph_[operand], work_of(operand, mesh_axis));
    if (!given.is_split()) continue;
    for (const Share& work : work_that_reads(graph_, node, i, given, graph_.mesh.axes[mesh_axis].size)) {
      // Every rank has all of what is given, so a partial sum of it would be traffic for nothing.
      if (is_summed(node, work) && roles_[operand] == Role::given && node.tag != kBatchMomentTag) continue;
      if (std::ranges::count(choices, work) == 0) choices.push_back(work);
    }
  }
  if (choices.size() > 1) {
    std::erase_if(choices, [&](const Share& work) { return !can_decide(id, mesh_axis, work); });
    std::ranges::stable_sort(choices, {}, [&](const Share& work) { return cost_of(id, mesh_axis, work); });
  }
  if (!choices.empty()) decide(id, mesh_axis, choices[0]);
}

void Propagation::lead_operands(NodeId id, int mesh_axis) {
  const Node& node = graph_[id];
  const std::vector<Share> wanted =
      *operand_shares(graph_, node, work_of(id, mesh_axis), graph_.mesh.axes[mesh_axis].size);
  for (size_t i = 0; i < wanted.size(); ++i) {
    const NodeId operand = node.operands[i];
    if (roles_[operand] != Role::computed) continue;
    // A slice costs nothing, so what someone needs whole is made whole.
    if (std::ranges::any_of(users_[operand], [&](NodeId user) { return roles_[user] == Role::fixed; })) continue;
    if (wanted[i].is_split()) decide(operand, mesh_axis, wanted[i]);
    if (wanted[i].is_partial()) ask_for_partial(operand, mesh_axis);
  }
}

// Looks for the sum behind what a linear layer puts after its product: reshapes, a scale and a bias.
void Propagation::ask_for_partial(NodeId id, int mesh_axis) {
  while (!decide_summed(id, mesh_axis)) {
    const Node& node = graph_[id];
    if (node.op != Op::view && node.op != Op::add && node.op != Op::mul) return;
    const auto next = std::ranges::find(node.operands, Role::computed, [&](NodeId operand) { return roles_[operand]; });
    if (next == node.operands.end()) return;
    id = *next;
  }
}

}  // namespace preheat::parallel
