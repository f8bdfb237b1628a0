// Operators that make a tensor from attributes, sizes and positions.
#include <algorithm>

#include "onnx/elements.h"
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

Array constant_value(Call& call) {
  std::vector<Scalar> values;
  if (call.has_attribute("value_int")) {
    return Array::from_scalars(DType::i64, {}, {{Scalar::from_integer(call.int_attribute("value_int"))}});
  }
  if (call.has_attribute("value_float")) {
    return Array::from_scalars(DType::f32, {}, {{Scalar::from_real(call.float_attribute("value_float"))}});
  }
  if (call.has_attribute("value_ints")) {
    for (const int64_t value : call.ints_attribute("value_ints")) values.push_back(Scalar::from_integer(value));
    return Array::from_scalars(DType::i64, {std::ssize(values)}, values);
  }
  if (call.has_attribute("value_floats")) {
    for (const double value : call.floats_attribute("value_floats")) values.push_back(Scalar::from_real(value));
    return Array::from_scalars(DType::f32, {std::ssize(values)}, values);
  }
  if (call.has_attribute("sparse_value")) return call.tensor_attribute("sparse_value");
  if (!call.has_attribute("value")) call.refuse_unread();
  return call.tensor_attribute("value");
}

Tensor constant_node(Call& call) {
  Array value = constant_value(call);
  Builder& builder = call.builder();
  if (value.size() != 1) return constant(builder, std::move(value));
  return {builder, builder.splat(value.dtype, Shape(value.shape.size(), 1), value.at(0))};
}

Tensor constant_of_shape(Call& call) {
  Builder& builder = call.builder();
  Shape shape = call.sizes(call.input(0), "shape");
  if (!call.has_attribute("value")) return iota(builder, shape, 0, DType::f32);
  const Array value = call.tensor_attribute("value");
  require(value.size() == 1, "its value must be one number");
  return {builder, builder.splat(value.dtype, std::move(shape), value.at(0))};
}

Tensor shape_of(Call& call) {
  const Shape shape = call.input(0).shape();
  const int64_t rank = std::ssize(shape);
  const auto position = [&](const char* name, int64_t fallback) {
    const int64_t axis = call.int_attribute(name, fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position("start", 0);
  const int64_t count = std::max<int64_t>(position("end", rank) - start, 0);
  return from_exprs(call.builder(), {count}, std::span(shape).subspan(start, count));
}

// limit - start. A range from p to p + n has a known length even where p is data.
Expr span_between(Call& call, Tensor start, Tensor limit) {
  if (const auto first = call.sizes_if_known(start)) return call.size(limit, "limit") - first->front();
  const Tensor first = separate_elements(start)[0];
  const Node sum = call.builder()[separate_elements(limit)[0].id()];
  for (const int i : {0, 1}) {
    if (sum.op == Op::add && is_computed_alike(first, first.sibling(sum.operands[i]))) {
      return call.size(first.sibling(sum.operands[1 - i]), "length");
    }
  }
  return call.size(limit - start, "length");
}

Tensor range(Call& call) {
  call.ignore("stash_type");
  const Tensor start = call.input(0).reshape({});
  const Tensor limit = call.input(1).reshape({});
  const Tensor delta = call.input(2).reshape({});
  if (is_float(start.dtype())) {
    require(call.reals(delta, "delta")[0] != 0, "its delta must not be 0");
    // In f64, as ONNX Runtime and NumPy divide: in f32 the count could be one fewer.
    const Tensor steps = (limit - start).cast(DType::f64) / delta.cast(DType::f64);
    const Expr count = max(call.size(ceil(steps).cast(DType::i64), "length"), 0);
    return start + iota(call.builder(), {count}, Expr::var(0, count), start.dtype()) * delta;
  }
  const Expr span = span_between(call, start, limit);
  const Expr step = call.size(delta, "delta");
  const Expr direction = bounds(step).high < 0 ? -1 : 1;
  call.builder().require_at_most(1, step * direction, "the least possible step of a range");
  const Expr count = max(ceil_div(span * direction, step * direction), 0);
  const Expr offset = Expr::var(0, count) * step;
  if (const auto first = call.sizes_if_known(start)) {
    return iota(call.builder(), {count}, first->front() + offset, start.dtype());
  }
  return start + iota(call.builder(), {count}, offset, start.dtype());
}

// How far each element of a stack of matrices lies above the main diagonal.
Tensor diagonal_offsets(Tensor x) {
  const std::vector<Expr> at = axis_vars(x.shape());
  return iota(x.builder(), x.shape(), at[x.rank() - 1] - at[x.rank() - 2]);
}

Tensor eye_like(Call& call) {
  const Tensor x = call.input_of_rank(0, 2);
  const DType dtype = call.has_attribute("dtype") ? dtype_of(call.int_attribute("dtype")) : x.dtype();
  return equal(diagonal_offsets(x), iota(call.builder(), {}, call.int_attribute("k", 0))).cast(dtype);
}

Tensor trilu(Call& call) {
  const Tensor x = call.input_of_rank(0, 2);
  const Tensor k = call.has_input(1) ? call.input(1).reshape({}) : iota(call.builder(), {}, 0);
  const Tensor offsets = diagonal_offsets(x);
  return select(call.flag("upper", true) ? offsets >= k : offsets <= k, x, 0);
}

Tensor one_hot(Call& call) {
  const Tensor indices = call.input(0).cast(DType::i64);
  const Expr depth = call.size(call.input(1).cast(DType::i64), "depth");
  const Tensor values = call.input(2).reshape({2});
  const int axis = call.axis_attribute(indices.rank() + 1, -1);
  Shape shape = indices.shape();
  shape.insert(shape.begin() + axis, depth);
  std::vector<Expr> index = axis_vars(shape);
  const Expr position = index[axis];
  index.erase(index.begin() + axis);
  const Tensor wanted = indices.view(shape, index);
  const Tensor hot = equal(wanted, iota(call.builder(), shape, position)) |
                     equal(wanted, iota(call.builder(), shape, position - depth));
  return select(hot, values.view({}, {1}), values.view({}, {0}));
}

constexpr Operator kCreateOperators[] = {
    {"Constant", constant_node},
    {"ConstantOfShape", constant_of_shape},
    {"EyeLike", eye_like},
    {"OneHot", one_hot},
    {"Range", range, Compute::in_f32},
    {"Shape", shape_of},
    {"Size", [](Call& call) { return iota(call.builder(), {}, product(call.input(0).shape())); }},
    {"Trilu", trilu},
};

}  // namespace

std::span<const Operator> create_operators() { return kCreateOperators; }

}  // namespace preheat::importer
