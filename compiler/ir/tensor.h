// Arithmetic on graph nodes, so that a lowering or a gradient reads like its formula. Operands broadcast as in NumPy.
#pragma once

#include <span>
#include <vector>

#include "ir/builder.h"

namespace preheat {

class Tensor {
 public:
  Tensor(Builder& builder, NodeId id) : builder_(&builder), id_(id) {}

  Builder& builder() const { return *builder_; }
  NodeId id() const { return id_; }
  DType dtype() const { return builder_->dtype(id_); }
  int rank() const { return builder_->rank(id_); }
  Shape shape() const { return builder_->shape(id_); }
  Expr size(int axis) const { return (*builder_)[id_].shape.at(axis); }

  // Another node of the same graph.
  Tensor sibling(NodeId id) const { return {*builder_, id}; }
  // A value at every position, with this dtype and shape.
  Tensor filled(double value) const { return sibling(builder_->like(id_, value)); }
  Tensor filled(Scalar value) const { return sibling(builder_->splat(dtype(), shape(), value)); }

  Tensor cast(DType to) const { return sibling(builder_->cast(id_, to)); }
  // f16 and bf16 as f32; any other dtype as it is.
  Tensor widened() const { return is_half(dtype()) ? cast(DType::f32) : *this; }
  Tensor reshape(Shape to) const { return sibling(builder_->reshape(id_, std::move(to))); }
  Tensor broadcast(Shape to) const { return sibling(builder_->broadcast(id_, std::move(to))); }
  Tensor transpose(const std::vector<int>& order) const { return sibling(builder_->transpose(id_, order)); }
  Tensor slice(int axis, const Expr& start, const Expr& count, int64_t step = 1) const;
  Tensor view(Shape to, std::vector<Expr> index, std::vector<Expr> guards = {}, Scalar fill = {}) const;
  // As Builder::gather, along one axis. The result has the shape of `positions`.
  Tensor gather(int axis, Tensor positions, std::vector<Expr> index) const;
  Tensor matmul(Tensor right) const { return sibling(builder_->matmul(id_, right.id_)); }
  Tensor reduce(Op combine, std::vector<int> axes, bool keep_axes = true) const;
  Tensor mean(const std::vector<int>& axes, bool keep_axes = true) const;

 private:
  Builder* builder_;
  NodeId id_;
};

// `value` is over axis_vars(shape) and the dims.
Tensor iota(Builder& builder, const Shape& shape, const Expr& value, DType dtype = DType::i64);
Tensor concatenate(std::span<const Tensor> parts, int axis);
// The numbers from `first` up to but not including `end`.
std::vector<int> axes_between(int first, int end);

// An axis that holds one element or none, as x[1:2] may, repeated to the size of a longer axis that it meets in
// `other`.
Tensor spread_short_axes(Tensor x, const Shape& other);

Tensor scalar_op(Op op, std::initializer_list<Tensor> operands);

// A tensor, or a number that takes the dtype of the tensor beside it.
class Quantity {
 public:
  Quantity(Tensor tensor) : tensor_(tensor) {}  // NOLINT(google-explicit-constructor)
  Quantity(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)
  Tensor beside(const Quantity& other) const { return tensor_ ? *tensor_ : other.tensor_.value().filled(number_); }

 private:
  std::optional<Tensor> tensor_;
  double number_ = 0;
};

Tensor binary_op(Op op, const Quantity& a, const Quantity& b);
Tensor select(Tensor condition, const Quantity& then, const Quantity& otherwise);

inline Tensor operator+(const Quantity& a, const Quantity& b) { return binary_op(Op::add, a, b); }
inline Tensor operator-(const Quantity& a, const Quantity& b) { return binary_op(Op::sub, a, b); }
inline Tensor operator*(const Quantity& a, const Quantity& b) { return binary_op(Op::mul, a, b); }
inline Tensor operator/(const Quantity& a, const Quantity& b) { return binary_op(Op::div, a, b); }
inline Tensor operator<(const Quantity& a, const Quantity& b) { return binary_op(Op::less, a, b); }
inline Tensor operator>(const Quantity& a, const Quantity& b) { return b < a; }
inline Tensor operator<=(const Quantity& a, const Quantity& b) { return binary_op(Op::less_equal, a, b); }
inline Tensor operator>=(const Quantity& a, const Quantity& b) { return b <= a; }
inline Tensor operator&(Tensor a, Tensor b) { return binary_op(Op::bit_and, a, b); }
inline Tensor operator|(Tensor a, Tensor b) { return binary_op(Op::bit_or, a, b); }
inline Tensor operator^(Tensor a, Tensor b) { return binary_op(Op::bit_xor, a, b); }
inline Tensor operator!(Tensor x) { return x ^ x.filled(1); }
inline Tensor operator-(Tensor x) { return scalar_op(Op::neg, {x}); }
inline Tensor equal(const Quantity& a, const Quantity& b) { return binary_op(Op::equal, a, b); }
inline Tensor minimum(const Quantity& a, const Quantity& b) { return binary_op(Op::min, a, b); }
inline Tensor maximum(const Quantity& a, const Quantity& b) { return binary_op(Op::max, a, b); }
inline Tensor pow(const Quantity& a, const Quantity& b) { return binary_op(Op::pow, a, b); }
inline Tensor clamp(Tensor x, const Quantity& low, const Quantity& high) { return minimum(maximum(x, low), high); }
inline Tensor abs(Tensor x) { return scalar_op(Op::abs, {x}); }
inline Tensor exp(Tensor x) { return scalar_op(Op::exp, {x}); }
inline Tensor log(Tensor x) { return scalar_op(Op::log, {x}); }
inline Tensor sqrt(Tensor x) { return scalar_op(Op::sqrt, {x}); }
inline Tensor tanh(Tensor x) { return scalar_op(Op::tanh, {x}); }
inline Tensor sin(Tensor x) { return scalar_op(Op::sin, {x}); }
inline Tensor cos(Tensor x) { return scalar_op(Op::cos, {x}); }
inline Tensor floor(Tensor x) { return scalar_op(Op::floor, {x}); }
inline Tensor ceil(Tensor x) { return scalar_op(Op::ceil, {x}); }
inline Tensor is_nan(Tensor x) { return !equal(x, x); }
// log(1 + x) and exp(x) - 1, accurate for small x.
Tensor log1p(Tensor x);
Tensor expm1(Tensor x);

}  // namespace preheat
