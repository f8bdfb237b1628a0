// A value that is equal on the ranks of a group has its whole gradient on each of them, and any other has its own. So
// an AllReduce only hands its gradient on, and the sums come where an equal value meets work that differs
// (backward.cc).
#include "autodiff/rules.h"
#include "ir/collectives.h"

namespace preheat::autodiff {
namespace {

Tensor product_of_other_ranks(Tensor x, const Group& group) {
  Builder& builder = x.builder();
  Shape part = x.shape();
  part.insert(part.begin(), 1);
  const Tensor all = x.sibling(all_gather(builder, x.reshape(part).id(), 0, group));
  const Tensor distance = iota(builder, all.shape(), Expr::var(0, all.size(0)) - position_in(builder, group));
  return select(equal(distance, 0), 1, all).reduce(Op::mul, {0}, false);
}

// `g` is the gradient of the whole result, of which a ReduceScatter leaves each rank a part.
Tensor of_reduction_over_ranks(Pullback& pull, Tensor g) {
  const Group& group = pull.node.axes;
  const Op combine = pull.node.combine;
  if (combine == Op::add) return g;
  const Tensor x = pull.operand(0);
  if (combine == Op::mul) return g * product_of_other_ranks(x, group);
  const auto over_ranks = [&](Op op, Tensor own) { return g.sibling(all_reduce(g.builder(), op, own.id(), group)); };
  const bool has_extreme = pull.node.op == Op::all_reduce && pull.is_original(x);
  const Tensor wins = equal(x, has_extreme ? pull.result() : over_ranks(combine, x));
  return select(wins, g / over_ranks(Op::add, wins.cast(g.dtype())), 0);
}

}  // namespace

void pull_back_collective(Pullback& pull) {
  Builder& builder = pull.builder();
  const Group& group = pull.node.axes;
  const Tensor g = pull.gradient;
  const Shape shape = pull.shape_of(0);
  if (pull.node.op == Op::all_gather) return pull.give(0, g.slice(0, position_in(builder, group), 1).reshape(shape));
  if (pull.node.op == Op::all_to_all) return pull.give(0, g.sibling(all_to_all(builder, g.id(), 0, 0, group)));
  if (pull.node.op == Op::all_reduce) return pull.give(0, of_reduction_over_ranks(pull, g));
  if (pull.node.op != Op::reduce_scatter) pull.refuse();
  Shape part = shape;
  part[0] = 1;
  pull.give(0, of_reduction_over_ranks(pull, g.sibling(all_gather(builder, g.reshape(part).id(), 0, group))));
}

}  // namespace preheat::autodiff
