// Tensors as ONNX gives and counts them.
#pragma once

#include "ir/tensor.h"

namespace preheat::importer {

// Stored values: a splat, a table or a weight, whichever lets the passes see no more than they may.
Tensor constant(Builder& builder, Array values);
// A tensor of fixed shape whose elements, in row-major order, are `values`.
Tensor from_exprs(Builder& builder, const Shape& shape, std::span<const Expr> values, DType dtype = DType::i64);
// A vector with one value for each channel (axis 1) of `x`, broadcast to x's shape.
Tensor along_channels(Tensor vector, Tensor x);

// 1 where a <= b, otherwise 0.
Expr one_if_at_most(const Expr& a, const Expr& b);
// A position along an axis, with negative ones counted from its end.
Expr wrap_negative(const Expr& position, const Expr& size);

}  // namespace preheat::importer
