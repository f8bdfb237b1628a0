// The primitives that combine elements along axes.
#include "autodiff/rules.h"

namespace preheat::autodiff {
namespace {

Tensor reversed(Tensor x, int axis) { return x.slice(axis, x.size(axis) - 1, x.size(axis), -1); }

// The product of the other elements, with no division by 0.
Tensor of_product(Tensor x, const std::vector<int>& axes) {
  const Tensor is_zero = equal(x, 0);
  const Tensor nonzero = select(is_zero, 1, x);
  const Tensor own_zeros = is_zero.cast(DType::i32);
  const Tensor has_no_other_zero = equal(own_zeros.reduce(Op::add, axes), own_zeros);
  return select(has_no_other_zero, nonzero.reduce(Op::mul, axes) / nonzero, 0);
}

}  // namespace

void pull_back_reduce(Pullback& pull) {
  const std::vector<int>& axes = pull.node.axes;
  const Shape shape = pull.shape_of(0);
  std::vector<Expr> kept = axis_vars(shape);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) kept.erase(kept.begin() + *axis);
  const auto spread = [&](Tensor x) { return x.view(shape, kept); };

  if (pull.node.combine == Op::add) return pull.give(0, spread(pull.gradient));
  if (pull.node.combine == Op::mul) return pull.give(0, spread(pull.gradient) * of_product(pull.operand(0), axes));
  // Elements that tie share it.
  const Tensor x = pull.operand(0);
  const Tensor extreme = pull.is_original(x) ? pull.result() : x.reduce(pull.node.combine, axes, false);
  const Tensor wins = equal(x, spread(extreme));
  const Tensor winners = select(wins, spread(pull.gradient).filled(1), 0).reduce(Op::add, axes, false);
  pull.give(0, select(wins, spread(pull.gradient / winners), 0));
}

void pull_back_scan(Pullback& pull) {
  if (pull.node.combine != Op::add) pull.refuse();
  const int axis = pull.node.axes[0];
  const Tensor g = pull.gradient;
  pull.give(0, reversed(g.sibling(pull.builder().scan(Op::add, reversed(g, axis).id(), axis)), axis));
}

void pull_back_scatter(Pullback& pull) {
  const bool replaces = pull.node.combine == Op::select;
  if (pull.node.in_place || (!replaces && pull.node.combine != Op::add)) pull.refuse();
  Builder& builder = pull.builder();
  const int axis = pull.node.axes[0];
  const Tensor g = pull.gradient;
  const Tensor positions = pull.operand(1);
  const Shape shape = positions.shape();
  const auto replaced = [&](Tensor data, Tensor updates) {
    return g.sibling(builder.scatter(Op::select, data.id(), positions.id(), updates.id(), axis));
  };
  const auto picked = [&](Tensor data) { return data.gather(axis, positions, axis_vars(shape)); };

  if (pull.wants(0)) pull.give(0, replaces ? replaced(g, g.sibling(builder.splat(g.dtype(), shape, {}))) : g);
  if (!pull.wants(2)) return;
  Tensor counts = (positions >= 0) & (positions < iota(builder, shape, g.size(axis)));
  if (replaces) {
    // Of the updates at one position, only the last is left.
    const Tensor turn = iota(builder, shape, Expr::var(axis, shape[axis]));
    counts = counts & equal(picked(replaced(iota(builder, g.shape(), -1), turn)), turn);
  }
  pull.give(2, select(counts, picked(g), 0));
}

}  // namespace preheat::autodiff
