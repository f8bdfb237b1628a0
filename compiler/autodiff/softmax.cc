#include "autodiff/softmax.h"

#include <algorithm>

namespace preheat::autodiff {
namespace {

// Whether it repeats, along those axes, a tensor that has just the others.
bool spreads_along(const Node& view, const std::vector<int>& axes) {
  std::vector<Expr> kept;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) kept.push_back(Expr::var(axis, view.shape[axis]));
  }
  return view.op == Op::view && view.guards.empty() && view.index == kept;
}

}  // namespace

std::optional<Softmax> match_softmax(const Graph& graph, NodeId id) {
  const Node& quotient = graph[id];
  if (quotient.op != Op::div || graph[quotient.operands[0]].op != Op::exp) return std::nullopt;
  const Node& divisor = graph[quotient.operands[1]];
  if (divisor.op != Op::view) return std::nullopt;
  const Node& sum = graph[divisor.operands[0]];
  if (sum.op != Op::reduce || sum.combine != Op::add || sum.operands[0] != quotient.operands[0] ||
      !spreads_along(divisor, sum.axes)) {
    return std::nullopt;
  }
  // Whatever shifts a whole row changes nothing, and so gets no gradient.
  const NodeId shifted = graph[quotient.operands[0]].operands[0];
  const bool has_shift = graph[shifted].op == Op::sub && spreads_along(graph[graph[shifted].operands[1]], sum.axes);
  return Softmax{has_shift ? graph[shifted].operands[0] : shifted, sum.axes};
}

void pull_back_softmax(Pullback& pull, const Softmax& softmax) {
  if (!pull.needs_gradient(softmax.scores)) return;
  // A row that is all masked is NaN, which exported attention then clears.
  const Tensor result = pull.result().widened();
  const Tensor weights = select(is_nan(result), 0, result);
  const Tensor g = pull.gradient.widened();
  pull.give_to(softmax.scores, (weights * (g - (g * weights).reduce(Op::add, softmax.axes))).cast(pull.node.dtype));
}

}  // namespace preheat::autodiff
