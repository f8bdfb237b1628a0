// A value that is equal on the ranks of a group has its whole gradient on each of them, and any other has its own. So
// an AllReduce only hands its gradient on, and the sums come where an equal value meets work that differs
// (backward.cc).
#include "autodiff/rules.h"
#include "ir/collectives.h"

namespace preheat::autodiff {

void pull_back_collective(Pullback& pull) {
  Builder& builder = pull.builder();
  const Group& group = pull.node.axes;
  const Tensor g = pull.gradient;
  const Shape shape = pull.shape_of(0);
  const Op combine = pull.node.combine;
  if (pull.node.op == Op::all_gather) return pull.give(0, g.slice(0, position_in(builder, group), 1).reshape(shape));
  if (pull.node.op == Op::all_to_all) return pull.give(0, g.sibling(all_to_all(builder, g.id(), 0, 0, group)));
  if (pull.node.op == Op::reduce_scatter && combine == Op::add) {
    Shape part = shape;
    part[0] = 1;
    return pull.give(0, g.sibling(all_gather(builder, g.reshape(part).id(), 0, group)));
  }
  if (pull.node.op != Op::all_reduce) pull.refuse();
  if (combine == Op::add) return pull.give(0, g);
  const Tensor x = pull.operand(0);
  if (combine == Op::mul) {
    Shape part = shape;
    part.insert(part.begin(), 1);
    const Tensor all = g.sibling(all_gather(builder, x.reshape(part).id(), 0, group));
    const Expr rank = Expr::var(0, all.size(0));
    const Tensor is_own = equal(iota(builder, all.shape(), rank - position_in(builder, group)), 0);
    return pull.give(0, g * select(is_own, 1, all).reduce(Op::mul, {0}, false));
  }
  const Tensor wins =
      equal(x, pull.is_original(x) ? pull.result() : g.sibling(all_reduce(builder, combine, x.id(), group)));
  const Tensor winners = g.sibling(all_reduce(builder, Op::add, wins.cast(g.dtype()).id(), group));
  pull.give(0, select(wins, g / winners, 0));
}

}  // namespace preheat::autodiff
