// Operators along an axis: reductions, softmax, arg-extrema, running totals and TopK.
#include <cmath>

#include "onnx/operators.h"

namespace preheat::importer {
namespace {

struct Axes {
  std::vector<int> list;
  bool keep = true;
};

// `moved_in` is the opset in which the axes became an input.
Axes read_axes(Call& call, int64_t moved_in = 18) {
  const int rank = call.input(0).rank();
  Axes axes{call.moved_axes(moved_in, 1, rank).value_or(std::vector<int>()), call.flag("keepdims", true)};
  if (!call.flag("noop_with_empty_axes") && axes.list.empty()) axes.list = axes_between(0, rank);
  return axes;
}

Tensor reduce(Op combine, Tensor x, const Axes& axes) { return x.reduce(combine, axes.list, axes.keep); }

template <Op combine>
Tensor plain(Call& call) {
  return reduce(combine, call.input(0), read_axes(call));
}

Tensor mean(Call& call) {
  const Axes axes = read_axes(call);
  return call.input(0).mean(axes.list, axes.keep);
}

Tensor sum_of_squares(Call& call) { return reduce(Op::add, call.input(0) * call.input(0), read_axes(call)); }

Tensor log_sum_exp(Call& call) {
  const Tensor x = call.input(0);
  const Axes axes = read_axes(call);
  const Tensor greatest = x.reduce(Op::max, axes.list);
  const Tensor shift = select(equal(abs(greatest), INFINITY), 0, greatest);
  const Tensor total = log(reduce(Op::add, exp(x - shift), axes));
  return total + shift.reshape(total.shape());
}

// Where along `axis` the least or greatest element is. A NaN counts as both.
Tensor position_of(Op extremum, Tensor x, int axis, bool last, bool keep_axis) {
  Builder& builder = x.builder();
  const Shape shape = x.shape();
  builder.require_at_most(1, shape[axis], "the least size of an axis that is searched");
  Tensor found = equal(x, x.reduce(extremum, {axis}));
  if (is_float(x.dtype())) found = found | is_nan(x);
  const Tensor candidates =
      select(found, iota(builder, shape, Expr::var(axis, shape[axis])), iota(builder, shape, last ? 0 : shape[axis]));
  return candidates.reduce(last ? Op::max : Op::min, {axis}, keep_axis);
}

template <Op extremum>
Tensor arg(Call& call) {
  const Tensor x = call.input(0);
  return position_of(extremum, x, call.axis_attribute(x.rank(), 0), call.flag("select_last_index"),
                     call.flag("keepdims", true));
}

// Before opset 13 a softmax spanned its axis and all those after it.
std::vector<int> softmax_axes(Call& call) {
  const int rank = call.input(0).rank();
  return call.opset() >= 13 ? std::vector{call.axis_attribute(rank, -1)}
                            : axes_between(call.axis_attribute(rank, 1), rank);
}

Tensor softmax(Call& call) {
  const Tensor x = call.input(0);
  const std::vector<int> axes = softmax_axes(call);
  const Tensor weights = exp(x - x.reduce(Op::max, axes));
  return weights / weights.reduce(Op::add, axes);
}

Tensor log_softmax(Call& call) {
  const Tensor x = call.input(0);
  const std::vector<int> axes = softmax_axes(call);
  const Tensor shifted = x - x.reduce(Op::max, axes);
  return shifted - log(exp(shifted).reduce(Op::add, axes));
}

Tensor hardmax(Call& call) {
  const Tensor x = call.input(0);
  const std::vector<int> axes = softmax_axes(call);
  const int axis = axes[0];
  Shape merged = x.shape();
  merged[axis] = product(std::span(merged).subspan(axis, axes.size()));
  merged.erase(merged.begin() + axis + 1, merged.begin() + axis + std::ssize(axes));
  const Tensor winner = position_of(Op::max, x.reshape(merged), axis, /*last=*/false, /*keep_axis=*/true);
  return equal(iota(call.builder(), merged, Expr::var(axis, merged[axis])), winner).cast(x.dtype()).reshape(x.shape());
}

template <Op combine>
Tensor running(Call& call) {
  Tensor x = call.input(0);
  const int axis = axis_in(call.integer(call.input(1), "axis"), x.rank());
  const Expr size = x.size(axis);
  const bool reverse = call.flag("reverse");
  if (reverse) x = x.slice(axis, size - 1, size, -1);
  x = x.sibling(call.builder().scan(combine, x.id(), axis));
  if (call.flag("exclusive")) {
    std::vector<Expr> index = axis_vars(x.shape());
    index[axis] += -1;
    x = x.view(x.shape(), index, {index[axis]}, identity_of(combine, x.dtype()));
  }
  return reverse ? x.slice(axis, size - 1, size, -1) : x;
}

Tensor top_k(Call& call) {
  const Tensor x = call.input_of_rank(0, 1);
  const int axis = call.axis_attribute(x.rank(), -1);
  const Expr count = call.opset() < 10 ? call.int_attribute("k")
                                       : call.size(call.input(1), "k", Interval{-1, bounds(x.size(axis) + 1).high});
  call.builder().require_at_most(0, count, "0 and k");
  call.ignore("sorted");
  const Tensor positions =
      x.sibling(call.builder().sort(call.flag("largest", true) ? Op::max : Op::min, x.id(), axis, count));
  call.set_output(1, positions);
  return x.sibling(call.builder().gather(x.id(), {axis}, {positions.id()}, axis_vars(positions.shape())));
}

constexpr Operator kReduceOperators[] = {
    {"ArgMax", arg<Op::max>},
    {"ArgMin", arg<Op::min>},
    {"CumProd", running<Op::mul>, Compute::in_f32},
    {"CumSum", running<Op::add>, Compute::in_f32},
    {"Hardmax", hardmax},
    {"LogSoftmax", log_softmax, Compute::in_f32},
    {"ReduceL1", [](Call& call) { return reduce(Op::add, abs(call.input(0)), read_axes(call)); }, Compute::in_f32},
    {"ReduceL2", [](Call& call) { return sqrt(sum_of_squares(call)); }, Compute::in_f32},
    {"ReduceLogSum", [](Call& call) { return log(plain<Op::add>(call)); }, Compute::in_f32},
    {"ReduceLogSumExp", log_sum_exp, Compute::in_f32},
    {"ReduceMax", plain<Op::max>},
    {"ReduceMean", mean, Compute::in_f32},
    {"ReduceMin", plain<Op::min>},
    {"ReduceProd", plain<Op::mul>, Compute::in_f32},
    {"ReduceSum", [](Call& call) { return reduce(Op::add, call.input(0), read_axes(call, 13)); }, Compute::in_f32},
    {"ReduceSumSquare", sum_of_squares, Compute::in_f32},
    {"Softmax", softmax, Compute::in_f32},
    {"TopK", top_k},
};

}  // namespace

std::span<const Operator> reduce_operators() { return kReduceOperators; }

}  // namespace preheat::importer
