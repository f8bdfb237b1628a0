#include "onnx/tensor.h"

#include <algorithm>

#include "base/error.h"
#include "onnx/known.h"

namespace preheat::importer {

Tensor constant(Builder& builder, Array values) {
  const DType dtype = values.dtype;
  const bool quantised = (dtype == DType::i8 || dtype == DType::u8) && values.size() > kMostKnownElements;
  if (values.size() == 0) return {builder, builder.splat(dtype, Shape(values.shape.begin(), values.shape.end()), {})};
  if (values.shape.empty()) return {builder, builder.splat(dtype, {}, values.at(0))};
  return {builder, is_float(dtype) || quantised ? builder.weight(std::move(values)) : builder.table(std::move(values))};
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

Expr one_if_at_most(const Expr& a, const Expr& b) {
  const Answer answer = is_at_most(a, b);
  return answer == Answer::unknown ? max(0, min(1, b - a + 1)) : Expr(answer == Answer::yes ? 1 : 0);
}

Expr wrap_negative(const Expr& position, const Expr& size) { return position + size * one_if_at_most(position, -1); }

}  // namespace preheat::importer
