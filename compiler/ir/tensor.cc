#include "ir/tensor.h"

#include <algorithm>
#include <numeric>

namespace preheat {

Tensor Tensor::slice(int axis, const Expr& start, const Expr& count, int64_t step) const {
  return sibling(builder_->slice(id_, axis, start, count, step));
}

Tensor Tensor::view(Shape to, std::vector<Expr> index, std::vector<Expr> guards, Scalar fill) const {
  return sibling(builder_->view(id_, std::move(to), std::move(index), std::move(guards), fill));
}

Tensor Tensor::gather(int axis, Tensor positions, std::vector<Expr> index) const {
  return sibling(builder_->gather(id_, {axis}, {positions.id_}, std::move(index)));
}

Tensor Tensor::reduce(Op combine, std::vector<int> axes, bool keep_axes) const {
  return sibling(builder_->reduce(combine, id_, std::move(axes), keep_axes));
}

Tensor Tensor::mean(const std::vector<int>& axes, bool keep_axes) const {
  Expr count = 1;
  for (const int axis : axes) count *= size(axis);
  const Tensor sum = reduce(Op::add, axes, keep_axes);
  return sum / iota(*builder_, sum.shape(), count, dtype());
}

Tensor iota(Builder& builder, const Shape& shape, const Expr& value, DType dtype) {
  if (const auto number = value.as_constant()) {
    const Scalar integer = Scalar::from_integer(*number);
    return {builder, builder.splat(dtype, shape, apply(Op::cast, DType::i64, dtype, {&integer, 1}))};
  }
  return Tensor(builder, builder.iota(shape, value)).cast(dtype);
}

Tensor concatenate(std::span<const Tensor> parts, int axis) {
  std::vector<NodeId> ids;
  for (const Tensor& part : parts) ids.push_back(part.id());
  return parts[0].sibling(parts[0].builder().concat(std::move(ids), axis));
}

std::vector<int> axes_between(int first, int end) {
  std::vector<int> axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Tensor spread_short_axes(Tensor x, const Shape& other) {
  for (int from_end = 1; from_end <= std::min<int64_t>(x.rank(), std::ssize(other)); ++from_end) {
    const int axis = x.rank() - from_end;
    const Expr size = x.size(axis);
    const Expr& longer = other[other.size() - from_end];
    if (size.is_constant() || size == longer || bounds(longer).high <= 1 || is_at_most(size, 1) != Answer::yes)
      continue;
    x.builder().require_at_most(min(longer, 1), size, "the least size of an axis that broadcasts");
    Shape shape = x.shape();
    shape[axis] = longer;
    std::vector<Expr> index = axis_vars(shape);
    index[axis] = 0;
    x = x.view(std::move(shape), std::move(index));
  }
  return x;
}

Tensor scalar_op(Op op, std::initializer_list<Tensor> operands) {
  std::vector<NodeId> ids;
  for (Tensor operand : operands) {
    for (const Tensor& other : operands) operand = spread_short_axes(operand, other.shape());
    ids.push_back(operand.id());
  }
  return operands.begin()->sibling(operands.begin()->builder().scalar(op, std::move(ids)));
}

Tensor binary_op(Op op, const Quantity& a, const Quantity& b) { return scalar_op(op, {a.beside(b), b.beside(a)}); }

Tensor select(Tensor condition, const Quantity& then, const Quantity& otherwise) {
  return scalar_op(Op::select, {condition, then.beside(otherwise), otherwise.beside(then)});
}

Tensor log1p(Tensor x) {
  // Scaling by x over what was really added to 1 cancels the rounding of the sum.
  const Tensor sum = x + 1;
  const Tensor added = sum - 1;
  const Tensor rounded = log(sum);
  const Tensor corrected = rounded * (x / select(equal(sum, 1), 1, added));  // no NaN, which a gradient would keep
  const Tensor unless_tiny = select(equal(added, x), rounded, corrected);
  return select(equal(sum, 1), x, unless_tiny);
}

Tensor expm1(Tensor x) {
  const Tensor t = tanh(x * 0.5);
  return select(abs(x) < 1, 2 * t / (1 - t), exp(x) - 1);
}

}  // namespace preheat
