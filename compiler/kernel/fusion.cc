// Decides which values are stored. Going from the outputs back, a node joins a kernel only if all its uses are one
// element of that one kernel, which can make no cycle and repeats no work.
#include "kernel/fusion.h"

#include <algorithm>
#include <map>
#include <set>

#include "passes/analysis.h"

namespace preheat {
namespace {

// These bound a kernel's compile time and parameters, and the depth of the recursion that lowers it.
constexpr int kMostOperands = 192;
constexpr int kMostReductions = 4;
// Each part of a concatenation is computed for every element of the whole.
constexpr size_t kMostComputedParts = 2;

using Vars = std::set<int>;

// One element of a node that a kernel needs, in terms of the kernel's loop variables.
struct Use {
  NodeId kernel = 0;
  std::vector<Expr> index;
  std::vector<Expr> guards;
  Vars scope;  // the loops that enclose it

  bool same_element(const Use& other) const {
    return kernel == other.kernel && index == other.index && guards == other.guards;
  }
};

// A kernel as it grows. Its first variables are the stored value's axes.
struct Growing {
  Shape extents;            // of each variable
  std::optional<Vars> row;  // the variables that its reductions depend on
  std::vector<int> sweep;   // the variables that its reductions share
  int operands = 0;
  int reductions = 0;
};

Vars vars_of(std::span<const Expr> index) {
  Vars vars;
  for (const Expr& e : index) {
    for_each_symbol(e, [&](const Atom& symbol) {
      if (symbol.kind == Atom::Kind::var) vars.insert(symbol.id);
    });
  }
  return vars;
}

class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : graph_(graph),
        constants_(graph),
        loops_(find_loops(graph)),
        placements_(graph.size()),
        uses_(graph.size()),
        must_store_(graph.size()),
        is_output_(graph.size()),
        in_epilogue_(graph.size()),
        follows_reduction_(graph.size()) {}

  Placements run() && {
    for (const Port& output : graph_.outputs) must_store_[output.node] = is_output_[output.node] = true;
    for (const Epilogue& epilogue : find_epilogues(graph_)) {
      for (const NodeId id : epilogue.nodes) in_epilogue_[id] = true;
      must_store_[epilogue.nodes.back()] = true;
      placements_[epilogue.nodes.back()].contraction = epilogue.contraction;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) follows_reduction_[id] = follows_reduction(graph_[id]);
    for (NodeId id = graph_.size(); id-- > 0;) place(id);
    return std::move(placements_);
  }

 private:
  bool follows_reduction(const Node& node) const {
    const auto follows = [&](NodeId operand) { return follows_reduction_[operand]; };
    return node.op == Op::reduce ||
           (std::ranges::any_of(node.operands, follows) && (is_scalar_op(node.op) || is_reshape(graph_, node)));
  }

  void place(NodeId id) {
    const Node& node = graph_[id];
    const std::vector<Use> uses = std::move(uses_[id]);
    Placement& placement = placements_[id];
    if (node.op == Op::loop || node.op == Op::repeat) return;
    if (is_pinned(node.op) || node.in_place) must_store_[id] = true;
    if (node.op == Op::input || node.op == Op::variable || node.op == Op::alias) {
      placement.storage = Storage::given;
    } else if (uses.empty() && !must_store_[id]) {
      return;
    } else if (constants_.holds_data(id) && !is_output_[id] && (node.op != Op::view || must_store_[id])) {
      placement.storage = Storage::constant;
    } else if (!must_store_[id] && can_inline(id, uses)) {
      for (const Use& use : uses) expand(node, use);
      return;
    } else {
      start_kernel(id);
    }
    for (const Use& use : uses) placements_[use.kernel].reads.push_back({id, use.index});
  }

  void start_kernel(NodeId id) {
    const Node& node = graph_[id];
    placements_[id].storage = Storage::computed;
    if (is_contraction(node.op)) placements_[id].contraction = id;
    kernels_[id].extents = written_shape(graph_, node);
    const std::vector<Expr> index = axis_vars(kernels_[id].extents);
    expand(node, {.kernel = id, .index = index, .scope = vars_of(index)});
  }

  bool can_inline(NodeId id, const std::vector<Use>& uses) {
    const Node& node = graph_[id];
    if (in_epilogue_[id] || node.operands.empty()) return true;
    const auto has_room = [&](const Use& use) {
      return kernels_[use.kernel].operands + std::ssize(node.operands) <= kMostOperands &&
             complexity(use.index) + complexity(use.guards) <= kMostIndexComplexity && can_compose(node, use.index);
    };
    if (node.op == Op::view) return std::ranges::all_of(uses, has_room);
    if (uses.size() > 1 || is_contraction(node.op) || is_line_op(node.op) || !has_room(uses[0])) return false;

    const Use& use = uses[0];
    if (loops_[id] != loops_[use.kernel]) return false;  // it would be computed again for each trip
    const Growing& kernel = kernels_[use.kernel];
    const Vars vars = vars_of(use.index);
    Shape visited;
    for (const int var : vars) visited.push_back(kernel.extents[var]);
    // Overlapping windows would compute each element several times; padding adds only a few.
    if (most_elements(visited) / 3 > most_elements(node.shape) / 2) return false;
    const bool broadcast = !std::ranges::includes(vars, use.scope);
    if (node.op != Op::reduce && !broadcast) return true;

    // An optimizer's update reads what it replaces, which only a map may. Clipping would make it one long row.
    if (graph_[use.kernel].op == Op::update && graph_[graph_.home_of(use.kernel)].trained >= 0) return false;
    // Once per row: possible where the row is some of the stored value's axes, and the same for the whole kernel.
    return follows_reduction_[id] && use.guards.empty() && !placements_[use.kernel].contraction &&
           kernel.reductions < kMostReductions &&
           (kernel.row ? *kernel.row == vars : vars.empty() || *vars.rbegin() < graph_[use.kernel].rank());
  }

  void set_row(NodeId kernel_id, const Vars& row) {
    Growing& kernel = kernels_[kernel_id];
    if (kernel.row) return;
    kernel.row = row;
    for (int axis = 0; axis < graph_[kernel_id].rank(); ++axis) {
      if (!row.contains(axis) && kernel.extents[axis] != 1) kernel.sweep.push_back(axis);
    }
    placements_[kernel_id].swept_axes = kernel.sweep;
  }

  // Passes a use of a node on to its operands.
  void expand(const Node& node, Use use) {
    kernels_[use.kernel].operands += static_cast<int>(node.operands.size());
    if (node.op != Op::view && !node.operands.empty() && !is_contraction(node.op)) {
      const Vars vars = vars_of(use.index);
      if (node.op == Op::reduce || !std::ranges::includes(vars, use.scope)) {
        if (!placements_[use.kernel].contraction) set_row(use.kernel, use.scope = vars);
      }
    }
    switch (node.op) {
      case Op::view:
        for (const Expr& guard : node.guards) use.guards.push_back(substitute(guard, use.index));
        use.index = substitute_all(node.index, use.index);
        return add_use(node.operands[0], use);
      case Op::concat: return expand_concat(node, use);
      case Op::gather:
        must_store_[node.operands[0]] = true;
        for (const NodeId positions : std::span(node.operands).subspan(1)) add_use(positions, use);
        return;
      case Op::reduce: return expand_reduce(node, use);
      case Op::update: return add_use(node.operands[1], use);
      case Op::custom:
      case Op::all_reduce:
      case Op::all_gather:
      case Op::reduce_scatter:
      case Op::all_to_all:
      case Op::broadcast:
      case Op::send:
        for (const NodeId operand : node.operands) must_store_[operand] = true;
        return;
      case Op::matmul:
      case Op::conv:
      case Op::scan:
      case Op::sort:
      case Op::scatter:
      case Op::suppress:
        for (const NodeId view : std::span(node.operands).subspan(node.in_place ? 1 : 0)) {
          must_store_[graph_[view].guards.empty() && !is_output_[view] ? graph_[view].operands[0] : view] = true;
        }
        return;
      default:
        for (const NodeId operand : node.operands) add_use(operand, use);
    }
  }

  void expand_concat(const Node& concat, const Use& use) {
    const int axis = concat.axes[0];
    Expr start;
    for (const NodeId part : concat.operands) {
      Use inner = use;
      inner.index[axis] += -start;
      inner.guards.insert(inner.guards.end(), {inner.index[axis], graph_[part].shape[axis] - 1 - inner.index[axis]});
      start += graph_[part].shape[axis];
      const bool is_computed = graph_[part].op != Op::view && !graph_[part].operands.empty();
      if (is_computed && concat.operands.size() > kMostComputedParts) must_store_[part] = true;
      add_use(part, inner);
    }
  }

  // Reductions over the same sizes share variables, so that a value that several of them read is one element.
  void expand_reduce(const Node& reduce, Use use) {
    Growing& kernel = kernels_[use.kernel];
    ++kernel.reductions;
    const Shape& source = graph_[reduce.operands[0]].shape;
    Shape wanted;
    for (const int axis : reduce.axes) {
      if (source[axis] != 1) wanted.push_back(source[axis]);
    }
    std::vector<int> vars = kernel.sweep;
    if (!std::ranges::equal(vars, wanted, {}, [&](int var) { return kernel.extents[var]; })) {
      vars.clear();
      for (const Expr& extent : wanted) {
        vars.push_back(static_cast<int>(kernel.extents.size()));
        kernel.extents.push_back(extent);
      }
      if (kernel.sweep.empty()) kernel.sweep = vars;
    }
    auto next = vars.begin();
    for (const int axis : reduce.axes) {
      use.index.insert(use.index.begin() + axis, source[axis] == 1 ? Expr(0) : Expr::var(*next++, source[axis]));
    }
    use.scope.insert(vars.begin(), vars.end());
    add_use(reduce.operands[0], use);
  }

  void add_use(NodeId id, const Use& use) {
    if (graph_[id].op == Op::splat || graph_[id].op == Op::iota) return;
    std::vector<Use>& uses = uses_[id];
    // Uses by one kernel arrive close together, so this stays short for a value that thousands of kernels read.
    for (auto other = uses.rbegin(); other != uses.rend() && other - uses.rbegin() < kMostOperands; ++other) {
      if (other->same_element(use)) return other->scope.insert(use.scope.begin(), use.scope.end());
    }
    uses.push_back(use);
  }

  const Graph& graph_;
  ConstantAnalysis constants_;
  const std::vector<NodeId> loops_;
  Placements placements_;
  std::map<NodeId, Growing> kernels_;  // by stored value
  std::vector<std::vector<Use>> uses_;
  std::vector<bool> must_store_;
  std::vector<bool> is_output_;
  std::vector<bool> in_epilogue_;
  std::vector<bool> follows_reduction_;
};

}  // namespace

const Shape& written_shape(const Graph& graph, const Node& node) {
  return node.op == Op::update ? graph[node.operands[1]].shape : node.shape;
}

Placements fuse(const Graph& prepared) {
  Placements placements = Fuser(prepared).run();
  assign_layouts(prepared, placements);
  return placements;
}

}  // namespace preheat
