#include "parallel/partition.h"

#include <algorithm>

#include "ir/collectives.h"
#include "parallel/redistribute.h"
#include "passes/analysis.h"

namespace preheat::parallel {
namespace {

bool grows(const Graph& graph, const Node& node) {
  return node.op == Op::view && most_elements(node.shape) > most_elements(graph[node.operands[0]].shape);
}

// The nodes from each state's input to its output, where those are appends and scatters.
std::set<NodeId> find_appends(const Graph& graph) {
  std::set<NodeId> appends;
  for (const State& state : graph.states) {
    std::vector<NodeId> chain;
    NodeId id = graph.outputs[state.output].node;
    for (; graph[id].op == Op::concat || graph[id].op == Op::scatter; id = graph[id].operands[0]) chain.push_back(id);
    if (id == graph.inputs[state.input].node) appends.insert(chain.begin(), chain.end());
  }
  return appends;
}

class Partitioner {
 public:
  Partitioner(const Propagation& propagation, bool keeps_appends)
      : propagation_(propagation),
        old_(propagation.graph()),
        mesh_(old_.mesh),
        roles_(propagation.roles()),
        uses_(count_uses(old_)),
        appends_(keeps_appends ? find_appends(old_) : std::set<NodeId>()),
        whole_(mesh_.axes.size()),
        result_{old_.without_nodes()},
        made_in_(old_.size(), whole_),
        versions_(old_.size()) {
    for (int axis = 0; axis < std::ssize(whole_); ++axis)
      coordinates_.push_back(mesh_.axes[axis].is_stages ? 0 : coordinate_on(builder_, axis));
  }

  Partitioned run() && {
    for (NodeId id = 0; id < old_.size(); ++id) {
      if (old_[id].op == Op::input || roles_[id] == Role::fixed || appends_.contains(id)) {
        add_part(id, whole_, std::vector(old_[id].operands.size(), whole_));
      } else if (!is_on_demand(id)) {
        compute(id);
      }
      // Now, and so outside the loop or the branch that wants it.
      const auto is_fixed = [&](NodeId user) { return roles_[user] == Role::fixed; };
      if (std::ranges::any_of(propagation_.users_of(id), is_fixed)) take(id, whole_);
    }
    for (Port& port : result_.graph.inputs) port.node = take(port.node, whole_);
    for (Port& port : result_.graph.outputs) port.node = take(port.node, whole_);
    return std::move(result_);
  }

 private:
  // Moving the source of a broadcast is cheaper than moving the broadcast.
  bool is_on_demand(NodeId id) const {
    if (old_[id].op == Op::input) return false;
    return is_made_on_demand(roles_[id]) || (roles_[id] == Role::computed && grows(old_, old_[id]));
  }

  // The rank's part of a value in a layout. Each is made once, whoever asks.
  NodeId take(NodeId id, const Layout& layout) {
    if (!versions_[id].contains(layout) && is_on_demand(id)) make(id, layout);
    if (versions_[id].contains(layout)) return versions_[id].at(layout);

    const Node& node = old_[id];
    std::vector<Move> best;
    std::pair<int64_t, size_t> least = {INT64_MAX, 0};
    for (const auto& [held, part] : versions_[id]) {
      std::vector<Move> moves = plan_moves(node.shape, mesh_, held, layout);
      const std::pair cost(traffic_of(moves, node.dtype, node.shape, mesh_), moves.size());
      if (cost >= least) continue;
      least = cost;
      best = std::move(moves);
    }
    builder_.set_origins(node.origins);
    for (const Move& move : best) versions_[id][move.after] = add_move(builder_, versions_[id].at(move.before), move);
    return versions_[id].at(layout);
  }

  // Makes a value in as much of `layout` as its operands allow. The rest is a slice.
  void make(NodeId id, const Layout& layout) {
    const Node& node = old_[id];
    Layout work = whole_;
    Layout splits = whole_;
    for (size_t axis = 0; axis < layout.size(); ++axis) {
      if (!layout[axis].is_split()) continue;
      work[axis] = splits[axis] = layout[axis];
      if (!operand_layouts(old_, node, work)) work[axis] = {};
    }
    const bool picks_weights = node.op == Op::view && old_[node.operands[0]].op == Op::weight &&
                               old_[node.operands[0]].trained < 0 && node.guards.empty() && is_static(node) &&
                               !grows(old_, node);
    if (work != splits && picks_weights) {
      if (versions_[id].contains(splits)) return;
      versions_[id][splits] = add_weight(node, old_[node.operands[0]], node.index, splits);
    } else if (!versions_[id].contains(work)) {
      add_part(id, work, *operand_layouts(old_, node, work));
    }
  }

  void compute(NodeId id) {
    Layout work = propagation_.work_of(id);
    std::vector<Layout> operands = *operand_layouts(old_, old_[id], work);
    for (int axis = 0; axis < std::ssize(work); ++axis) {
      if (!propagation_.is_decided(id, axis) && delay_sum(old_[id], axis, operands)) work[axis] = Share::partial();
    }
    add_part(id, work, operands);
  }

  // A partial sum passes through a linear node that is its only user, and may so meet another one, or shrink.
  bool delay_sum(const Node& node, int axis, std::vector<Layout>& operands) const {
    const auto is_sum = [&](NodeId id) { return made_in_[id][axis] == Share::partial() && uses_[id] == 1; };
    const auto sum = std::ranges::find_if(node.operands, is_sum);
    if (sum == node.operands.end()) return false;
    const size_t side = sum - node.operands.begin();
    if (node.op == Op::add || node.op == Op::sub) {
      for (Layout& operand : operands) operand[axis] = Share::partial();
      return true;
    }
    const bool scales = (node.op == Op::mul || (node.op == Op::div && side == 0 && is_float(node.dtype))) &&
                        roles_[node.operands[1 - side]] == Role::constant;
    const bool is_linear = scales || node.op == Op::neg || (node.op == Op::view && node.value == Scalar()) ||
                           (node.op == Op::reduce && node.combine == Op::add);
    if (is_linear) operands[side][axis] = Share::partial();
    return is_linear;
  }

  void add_part(NodeId id, const Layout& work, const std::vector<Layout>& operands) {
    const Node& node = old_[id];
    std::vector<NodeId> parts;
    for (size_t i = 0; i < operands.size(); ++i) parts.push_back(take(node.operands[i], operands[i]));
    builder_.set_origins(node.origins);
    made_in_[id] = result_layout(node, work);
    NodeId part = 0;
    if (is_mark(node)) {
      part = result_.marks[node.tag] = parts[0];
    } else if (std::ranges::none_of(work, &Share::is_split)) {
      Node same = node;
      same.operands = std::move(parts);
      part = result_.graph.add(std::move(same));
    } else if (node.data) {
      part = add_weight(node, node, axis_vars(node.shape), work);
    } else {
      part = add_split(node, std::move(parts), work, operands);
    }
    versions_[id][made_in_[id]] = part;
    if (node.trained >= 0) result_.trained_layouts[node.trained].push_back(work);
  }

  // The rank's part of what `node` is: the elements of `weights` at `index`.
  NodeId add_weight(const Node& node, const Node& weights, std::span<const Expr> index, const Layout& layout) {
    Node part = {.op = Op::weight, .dtype = node.dtype, .shape = local_shape(node.shape, mesh_, layout)};
    part.index = substitute_all(index, whole_index(axis_vars(part.shape), mesh_, layout, coordinates_));
    part.data = weights.data;
    part.trained = weights.trained;
    return result_.graph.add(std::move(part));
  }

  NodeId add_split(const Node& node, std::vector<NodeId> parts, const Layout& work,
                   const std::vector<Layout>& operands) {
    Node part = node;
    part.operands = std::move(parts);
    part.shape = local_shape(node.shape, mesh_, work);
    const std::vector<Expr> vars = axis_vars(part.shape);
    const std::vector<Expr> own = whole_index(vars, mesh_, work, coordinates_);
    part.guards = substitute_all(node.guards, own);
    if (node.op == Op::iota) part.index = substitute_all(node.index, own);
    if (node.op == Op::view || node.op == Op::gather) {
      // The rules have proved that every rank reads its part of the source as the first rank does.
      const std::vector<Expr> first = whole_index(vars, mesh_, work, std::vector<Expr>(work.size()));
      part.index =
          first_rank_index(substitute_all(node.index, first), old_[node.operands[0]].shape, mesh_, operands[0]);
    }
    if (node.op == Op::conv && node.groups > 1) {
      part.groups = floor_div(builder_[part.operands[0]].shape[1], builder_[part.operands[1]].shape[1]).constant_term();
    }
    if (node.op == Op::gather) return add_gather(std::move(part), old_[node.operands[0]].shape, operands[0]);
    return result_.graph.add(std::move(part));
  }

  // Where the table is split along an axis that is looked up, a rank gives zeros for the rows that it lacks.
  NodeId add_gather(Node gather, const Shape& table, const Layout& table_layout) {
    const auto number = [&](const Expr& value) {
      return value.is_constant() ? builder_.splat(DType::i64, gather.shape, Scalar::from_integer(value.constant_term()))
                                 : builder_.iota(gather.shape, value);
    };
    const auto apply = [&](Op op, NodeId x, const Expr& value) { return builder_.scalar(op, {x, number(value)}); };
    std::optional<NodeId> is_held;
    for (size_t i = 0; i < gather.axes.size(); ++i) {
      const std::vector<int> splits = splits_along(mesh_, table_layout, gather.axes[i]);
      if (splits.empty()) continue;
      const Expr& rows = table[gather.axes[i]];
      NodeId& row = gather.operands[1 + i];
      const NodeId counts_back = apply(Op::less, row, 0);
      row = builder_.scalar(Op::select, {counts_back, apply(Op::add, row, rows), row});
      row = apply(Op::min, apply(Op::max, row, 0), rows - 1);
      for (const int split : splits) {
        const Expr& run = table_layout[split].run;
        const int ranks = mesh_.axes[split].size;
        const NodeId turn = apply(Op::div, row, run);
        const NodeId is_own = apply(Op::equal, apply(Op::rem, turn, ranks), coordinates_[split]);
        is_held = is_held ? builder_.scalar(Op::bit_and, {*is_held, is_own}) : is_own;
        const NodeId earlier_runs = apply(Op::mul, apply(Op::div, turn, ranks), run);
        row = builder_.scalar(Op::add, {earlier_runs, apply(Op::rem, row, run)});
      }
    }
    const NodeId found = result_.graph.add(std::move(gather));
    return is_held ? builder_.scalar(Op::select, {*is_held, found, builder_.like(found, 0)}) : found;
  }

  const Propagation& propagation_;
  const Graph& old_;
  const Mesh& mesh_;
  const std::vector<Role>& roles_;
  const std::vector<int> uses_;
  const std::set<NodeId> appends_;
  const Layout whole_;
  Partitioned result_;
  Builder builder_{result_.graph};
  std::vector<Expr> coordinates_;
  std::vector<Layout> made_in_;
  std::vector<std::map<Layout, NodeId>> versions_;
};

}  // namespace

Partitioned partition(const Propagation& propagation, bool keeps_appends) {
  return Partitioner(propagation, keeps_appends).run();
}

}  // namespace preheat::parallel
