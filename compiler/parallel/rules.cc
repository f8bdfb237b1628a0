// A primitive only says which element of each operand a point of its work reads. Whether a split carries through that
// is then a question of algebra, the same for a matmul as for a reshape.
#include "parallel/rules.h"

#include <algorithm>

#include "base/limits.h"

namespace preheat::parallel {
namespace {

using Index = std::vector<Expr>;

// Past the variables of any node's work.
constexpr int kRoundVar = 2 * kMostAxes;
constexpr int kRankVar = kRoundVar + 1;
constexpr int kRunVar = kRoundVar + 2;

Index vars_of(const Shape& shape) {
  Index vars;
  for (const Expr& extent : shape) vars.push_back(Expr::var(static_cast<int>(vars.size()), extent));
  return vars;
}

// Along these, an element needs its neighbours.
bool is_indivisible(const Node& node, int axis) {
  if (node.op == Op::conv) return axis >= 2 && axis < node.rank();
  if (node.op == Op::gather) return axis >= node.rank() && node.dtype == DType::boolean;  // there is no sum of bools
  return is_line_op(node.op) && axis == node.axes[0];
}

Index read_by_reduce(const Node& reduce, const Index& vars) {
  Index index(vars.begin(), vars.begin() + reduce.rank());
  for (size_t i = 0; i < reduce.axes.size(); ++i) index.insert(index.begin() + reduce.axes[i], vars[reduce.rank() + i]);
  return index;
}

Index read_by_conv(const Graph& graph, const Node& conv, int operand, const Index& vars) {
  const Shape& filters = graph[conv.operands[1]].shape;
  const Expr group = floor_div(vars[1], floor_div(filters[0], conv.groups));
  Index index = operand == 0 ? Index{vars[0], group * filters[1] + vars.back()} : Index{vars[1], vars.back()};
  index.resize(conv.rank());
  return index;
}

// The element of an operand, over the variables of the work. It need not be true along indivisible axes.
Index read_by(const Graph& graph, const Node& node, int operand, const Index& vars) {
  Index index(vars.begin(), vars.begin() + node.rank());
  switch (node.op) {
    case Op::view: return node.index;
    case Op::reduce: return read_by_reduce(node, vars);
    case Op::conv: return read_by_conv(graph, node, operand, vars);
    case Op::matmul: index[node.rank() - 1 - operand] = vars.back(); return index;
    case Op::concat:
      for (int part = 0; part < operand; ++part) index[node.axes[0]] += -graph[node.operands[part]].shape[node.axes[0]];
      return index;
    case Op::gather:
      if (operand > 0) return index;
      index = node.index;
      for (size_t i = 0; i < node.axes.size(); ++i) index[node.axes[i]] = vars[node.rank() + i];
      return index;
    default: return index;
  }
}

// The run of the split along which `position`, which has kRankVar, always lies with that very rank.
std::optional<Expr> run_that_holds(const Expr& position, int ranks) {
  const std::optional<Expr> run = stride_in(position, kRankVar);
  if (!run || uses_any_var(*run) || !is_nonnegative(*run)) return std::nullopt;
  const Expr on_first_rank = position - *run * Expr::var(kRankVar, ranks);
  return holder_of(on_first_rank, *run, ranks) == 0 ? run : std::nullopt;
}

// The share of an operand that has all that a rank reads at `index`, and has it in the same place on every rank.
std::optional<Share> share_behind(const Index& index, const Shape& source, const Shape& work, const Share& split,
                                  int ranks) {
  const Expr var = Expr::var(split.axis, work[split.axis]);
  Share share;
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    if (!uses_var(index[axis], split.axis)) continue;
    std::optional<Expr> run = split.run;
    if (index[axis] != var) {
      const Expr round = Expr::var(kRoundVar, floor_div(work[split.axis], split.run * ranks));
      const Expr dealt = (round * ranks + Expr::var(kRankVar, ranks)) * split.run + Expr::var(kRunVar, split.run);
      const Expr position = rewrite(index[axis], [&](const Atom& symbol) {
        return symbol.kind == Atom::Kind::var && symbol.id == split.axis ? std::optional(dealt) : std::nullopt;
      });
      if (!uses_var(position, kRankVar)) continue;
      run = run_that_holds(position, ranks);
    }
    if (share.is_split() || !run || !exact_quotient(source[axis], *run * ranks)) return std::nullopt;
    share = Share::split(axis, *run);
  }
  return share;
}

// Guesses which variables would have to be split, and how, for `position` to be split into runs of `run`.
void guess_splits(const Expr& position, const Expr& run, std::vector<Share>& guesses) {
  for (const Term& term : position.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind != Atom::Kind::var && atom->kind != Atom::Kind::floor_div) continue;
      Term others = term;
      others.factors.erase(others.factors.begin() + (&atom - term.factors.begin()));
      const Expr stride = Expr::from_terms({others});
      const std::optional<Expr> steps = uses_any_var(stride) ? std::nullopt : exact_quotient(run, stride);
      if (!steps) continue;
      if (atom->kind == Atom::Kind::var) guesses.push_back(Share::split(atom->id, *steps));
      if (atom->kind == Atom::Kind::floor_div) guess_splits(atom->a, *steps * atom->b, guesses);
    }
  }
}

}  // namespace

Shape work_shape(const Graph& graph, const Node& node) {
  Shape shape = node.shape;
  if (node.op == Op::matmul) shape.push_back(graph[node.operands[0]].shape.back());
  if (node.op == Op::conv) shape.push_back(graph[node.operands[1]].shape[1]);
  if (node.op == Op::reduce || node.op == Op::gather) {
    for (const int axis : node.axes) shape.push_back(graph[node.operands[0]].shape[axis]);
  }
  return shape;
}

Share result_share(const Node& node, const Share& work) {
  return is_summed(node, work) ? Share::partial(node.op == Op::reduce ? node.combine : Op::add) : work;
}

Layout result_layout(const Node& node, Layout work) {
  for (Share& share : work) share = result_share(node, share);
  return work;
}

std::optional<std::vector<Share>> operand_shares(const Graph& graph, const Node& node, const Share& work, int ranks) {
  std::vector<Share> shares(node.operands.size(), work);
  if (!work.is_split() || is_scalar_op(node.op)) return shares;
  if (is_indivisible(node, work.axis)) return std::nullopt;
  const Shape shape = work_shape(graph, node);
  const Index vars = vars_of(shape);
  for (int i = 0; i < std::ssize(shares); ++i) {
    const auto share = share_behind(read_by(graph, node, i, vars), graph[node.operands[i]].shape, shape, work, ranks);
    if (!share) return std::nullopt;
    shares[i] = *share;
  }
  return shares;
}

std::optional<std::vector<Layout>> operand_layouts(const Graph& graph, const Node& node, const Layout& work) {
  std::vector<Layout> layouts(node.operands.size(), Layout(work.size()));
  for (int mesh_axis = 0; mesh_axis < std::ssize(work); ++mesh_axis) {
    const auto shares = operand_shares(graph, node, work[mesh_axis], graph.mesh.axes[mesh_axis].size);
    if (!shares) return std::nullopt;
    for (size_t i = 0; i < layouts.size(); ++i) {
      if (!fits(graph[node.operands[i]].shape, graph.mesh, layouts[i], mesh_axis, (*shares)[i])) return std::nullopt;
      layouts[i][mesh_axis] = (*shares)[i];
    }
  }
  return layouts;
}

std::vector<Share> work_that_reads(const Graph& graph, const Node& node, int operand, const Share& split, int ranks) {
  if (is_scalar_op(node.op)) return {split};
  const Shape shape = work_shape(graph, node);
  const Index index = read_by(graph, node, operand, vars_of(shape));
  std::vector<Share> guesses;
  guess_splits(index[split.axis], split.run, guesses);
  std::erase_if(guesses, [&](const Share& work) {
    return !exact_quotient(shape[work.axis], work.run * ranks) ||
           share_behind(index, graph[node.operands[operand]].shape, shape, work, ranks) != split;
  });
  return guesses;
}

}  // namespace preheat::parallel
