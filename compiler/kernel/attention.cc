#include "kernel/attention.h"

#include <algorithm>
#include <map>

#include "passes/analysis.h"
#include "passes/rewrite.h"

namespace preheat {
namespace {

// One thread holds a head's keys and values.
constexpr int64_t kMostHeadElements = int64_t{1} << 25;
constexpr int kFirstFreeVar = 500;  // past a kernel's own

// Recognises softmax along the last axis. Every value in it has its elements at the same row-major positions.
class SoftmaxMatcher {
 public:
  SoftmaxMatcher(const Graph& graph, Expr length) : graph_(graph), length_(std::move(length)) {}

  // Whether `weights` is the softmax of `scores`, and if so whether NaN then becomes 0.
  std::optional<bool> match(NodeId weights, NodeId scores) const {
    const std::optional<NodeId> uncleared = without_clearing(source(weights));
    const Node& quotient = graph_[uncleared.value_or(source(weights))];
    if (quotient.op != Op::div) return std::nullopt;
    const NodeId powers = source(quotient.operands[0]);
    if (graph_[powers].op != Op::exp || !is_row_total(quotient.operands[1], Op::add, powers)) return std::nullopt;
    const Node& shifted = graph_[source(graph_[powers].operands[0])];
    const bool is_shifted = shifted.op == Op::sub && source(shifted.operands[0], scores) == scores &&
                            is_row_total(shifted.operands[1], Op::max, scores);
    return is_shifted ? std::optional(uncleared.has_value()) : std::nullopt;
  }

 private:
  // Behind reshapes, and casts among the floats that kernels hold as f32.
  NodeId source(NodeId id, NodeId stop = -1) const {
    const auto is_narrow_float = [&](NodeId one) {
      return graph_[one].dtype == DType::f32 || is_half(graph_[one].dtype);
    };
    while (id != stop && (is_reshape(graph_, graph_[id]) || (graph_[id].op == Op::cast && is_narrow_float(id) &&
                                                             is_narrow_float(graph_[id].operands[0])))) {
      id = graph_[id].operands[0];
    }
    return id;
  }

  bool is_splat(NodeId id, double value) const {
    return graph_[id].op == Op::splat && graph_[id].value == Scalar::of(graph_[id].dtype, value);
  }

  // The x of select(not (x == x), 0, x).
  std::optional<NodeId> without_clearing(NodeId id) const {
    const Node& select = graph_[id];
    if (select.op != Op::select || !is_splat(select.operands[1], 0)) return std::nullopt;
    const NodeId x = source(select.operands[2]);
    const Node& negation = graph_[source(select.operands[0])];
    if (negation.op != Op::bit_xor || !is_splat(negation.operands[1], 1)) return std::nullopt;
    const Node& test = graph_[source(negation.operands[0])];
    const bool tests_x = test.op == Op::equal && source(test.operands[0]) == x && source(test.operands[1]) == x;
    return tests_x ? std::optional(x) : std::nullopt;
  }

  // Whether each element of `id` is the total of its row of `x`.
  bool is_row_total(NodeId id, Op combine, NodeId x) const {
    const Node& spread = graph_[id];
    if (spread.op != Op::view || !spread.guards.empty() || spread.shape.empty() || spread.shape.back() != length_)
      return false;
    const Node& total = graph_[spread.operands[0]];
    if (total.op != Op::reduce || total.combine != combine || source(total.operands[0], x) != x) return false;
    const Shape rows(spread.shape.begin(), spread.shape.end() - 1);
    return total.axes == std::vector{total.rank()} && graph_[total.operands[0]].shape.back() == length_ &&
           flatten_index(spread.index, total.shape) == flatten_index(axis_vars(rows), rows);
  }

  const Graph& graph_;
  const Expr length_;
};

Expr dense_offset(const Contraction& product, const Loop& along) {
  return (product.batch.index() * product.row.extent + product.row.index()) * along.extent + along.index();
}

// Whether the first product writes its rows just as the second reads them.
bool line_up(const Kernel& first, const Kernel& second) {
  const Contraction& scores = *first.contraction;
  const Contraction& product = *second.contraction;
  const int64_t width = bounds(scores.depth.extent + product.column.extent).high;
  return scores.op == Op::matmul && scores.batch.extent == product.batch.extent &&
         scores.row.extent == product.row.extent && scores.column.extent == product.depth.extent &&
         first.steps.back().access.offset == dense_offset(scores, scores.column) &&
         product.lhs.offset == dense_offset(product, product.depth) && !can_pack_rhs(first) && !can_pack_rhs(second) &&
         bounds(product.depth.extent).high <= kMostHeadElements / std::max<int64_t>(width, 1);
}

// The first kernel's parameters and steps follow the second's, but for its result. Its last parameter takes the place
// of the weights.
void join(Kernel first, Kernel& second, bool clears_nan) {
  Contraction& product = *second.contraction;
  Contraction& scores = *first.contraction;
  const Loop depth = {kFirstFreeVar, scores.depth.extent};
  const std::map<int, Expr> renamed = {{scores.batch.var, product.batch.index()},
                                       {scores.row.var, product.row.index()},
                                       {scores.column.var, product.depth.index()},
                                       {scores.depth.var, depth.index()}};
  for_each_expr(first, [&](Expr& e) {
    e = rewrite(e, [&](const Atom& symbol) {
      return symbol.kind == Atom::Kind::var ? std::optional(renamed.at(symbol.id)) : std::nullopt;
    });
  });

  std::vector<int> places(first.parameters.size(), product.lhs.parameter);
  second.parameters[product.lhs.parameter] = first.parameters.back();
  for (size_t i = 1; i + 1 < places.size(); ++i) {
    places[i] = static_cast<int>(second.parameters.size());
    second.parameters.push_back(first.parameters[i]);
  }
  const auto moved = [&](Access access) {
    access.parameter = places[access.parameter];
    return access;
  };
  const int shift = static_cast<int>(second.steps.size());
  Attention attention = {.scores = {Op::matmul, product.batch, product.row, product.depth, product.tap, depth,
                                    moved(scores.lhs), moved(scores.rhs)},
                         .value = first.steps.back().args[0] + shift,
                         .clears_nan = clears_nan};
  first.steps.pop_back();
  for (Step& step : first.steps) {
    for (int& arg : step.args) arg += shift;
    if (step.kind == Step::Kind::load) step.access = moved(step.access);
    attention.sweep.steps.push_back(static_cast<int>(second.steps.size()));
    second.steps.push_back(std::move(step));
  }
  product.lhs = {};
  second.attention = std::move(attention);
  second.origins = merge_origins(first.origins, second.origins);
}

}  // namespace

void fuse_attention(const Graph& graph, const Placements& placements, std::vector<Kernel>& kernels,
                    int64_t largest_head) {
  std::map<NodeId, size_t> writers;
  std::vector<int> uses(graph.size());
  for (const Port& output : graph.outputs) ++uses[graph.home_of(output.node)];
  for (size_t i = 0; i < kernels.size(); ++i) {
    writers[kernels[i].root] = i;
    for (const Parameter& parameter : kernels[i].parameters) ++uses[graph.home_of(parameter.node)];
  }
  // The kernel that writes a dense value which has one reader.
  const auto private_writer = [&](NodeId id) {
    const bool fits = writers.contains(id) && uses[id] == 2 && !is_pinned(graph[id].op) && !graph[id].in_place &&
                      std::ranges::is_sorted(placements[id].order);
    return fits ? &kernels[writers[id]] : nullptr;
  };
  const std::vector<NodeId> loops = find_loops(graph);
  std::vector<bool> is_joined(graph.size());
  for (Kernel& second : kernels) {
    if (!second.contraction || second.contraction->op != Op::matmul) continue;
    const Kernel* softmax = private_writer(second.parameters[second.contraction->lhs.parameter].node);
    if (softmax == nullptr || softmax->parameters.size() != 2) continue;
    const Kernel* first = private_writer(softmax->parameters[1].node);
    if (first == nullptr || !first->contraction || first->attention || !line_up(*first, second)) continue;
    if (bounds(max(first->contraction->depth.extent, second.contraction->column.extent)).high > largest_head) continue;
    if (graph[first->root].condition != graph[second.root].condition || loops[first->root] != loops[second.root])
      continue;
    const auto clears_nan = SoftmaxMatcher(graph, second.contraction->depth.extent).match(softmax->root, first->root);
    if (!clears_nan) continue;
    second.origins = merge_origins(softmax->origins, second.origins);
    join(*first, second, *clears_nan);
    is_joined[first->root] = is_joined[softmax->root] = true;
  }
  std::erase_if(kernels, [&](const Kernel& kernel) { return is_joined[kernel.root]; });
}

}  // namespace preheat
