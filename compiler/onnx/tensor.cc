#include "onnx/tensor.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "onnx/known.h"

namespace preheat::importer {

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

Tensor constant(Builder& builder, Array values) {
  const DType dtype = values.dtype;
  const bool quantised = (dtype == DType::i8 || dtype == DType::u8) && values.size() > kMostKnownElements;
  if (values.size() == 0) return {builder, builder.splat(dtype, Shape(values.shape.begin(), values.shape.end()), {})};
  if (values.shape.empty()) return {builder, builder.splat(dtype, {}, values.at(0))};
  return {builder, is_float(dtype) || quantised ? builder.weight(std::move(values)) : builder.table(std::move(values))};
}

Tensor iota(Builder& builder, const Shape& shape, const Expr& value, DType dtype) {
  if (const auto number = value.as_constant()) {
    const Scalar integer = Scalar::from_integer(*number);
    return {builder, builder.splat(dtype, shape, apply(Op::cast, DType::i64, dtype, {&integer, 1}))};
  }
  return Tensor(builder, builder.iota(shape, value)).cast(dtype);
}

Tensor from_exprs(Builder& builder, const Shape& shape, std::span<const Expr> values, DType dtype) {
  if (std::ranges::adjacent_find(values, std::not_equal_to()) == values.end()) {
    return iota(builder, shape, values.empty() ? 0 : values[0], dtype);
  }
  if (std::ranges::all_of(values, &Expr::is_constant)) {
    std::vector<int64_t> sizes;
    for (const Expr& size : shape) sizes.push_back(size.constant_term());
    std::vector<Scalar> scalars;
    for (const Expr& value : values) scalars.push_back(Scalar::from_integer(value.constant_term()));
    return {builder, builder.table(Array::from_scalars(dtype, std::move(sizes), scalars))};
  }
  std::vector<NodeId> parts;
  for (const Expr& value : values) parts.push_back(iota(builder, {1}, value, dtype).id());
  return Tensor(builder, builder.concat(std::move(parts), 0)).reshape(shape);
}

Tensor along_channels(Tensor vector, Tensor x) {
  if (vector.rank() != 1 || x.rank() < 2) {
    fail(ErrorKind::invalid, "values for each channel must be a vector, and their tensor at least a matrix");
  }
  const Shape shape = x.shape();
  x.builder().require_equal(vector.size(0), shape[1], "the numbers of channels and of values for them");
  return vector.view(shape, {Expr::var(1, shape[1])});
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

Expr one_if_at_most(const Expr& a, const Expr& b) {
  const Answer answer = is_at_most(a, b);
  return answer == Answer::unknown ? max(0, min(1, b - a + 1)) : Expr(answer == Answer::yes ? 1 : 0);
}

Expr wrap_negative(const Expr& position, const Expr& size) { return position + size * one_if_at_most(position, -1); }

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

Tensor binary_op(Op op, const Operand& a, const Operand& b) { return scalar_op(op, {a.beside(b), b.beside(a)}); }

Tensor select(Tensor condition, const Operand& then, const Operand& otherwise) {
  return scalar_op(Op::select, {condition, then.beside(otherwise), otherwise.beside(then)});
}

Tensor log1p(Tensor x) {
  // Scaling by x over what was really added to 1 cancels the rounding of the sum.
  const Tensor sum = x + 1;
  const Tensor added = sum - 1;
  const Tensor rounded = log(sum);
  const Tensor corrected = rounded * (x / added);
  const Tensor unless_tiny = select(equal(added, x), rounded, corrected);
  return select(equal(sum, 1), x, unless_tiny);
}

Tensor expm1(Tensor x) {
  const Tensor t = tanh(x * 0.5);
  return select(abs(x) < 1, 2 * t / (1 - t), exp(x) - 1);
}

}  // namespace preheat::importer
