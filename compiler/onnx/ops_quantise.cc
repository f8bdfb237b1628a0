// Linear quantisation, and products of quantised values. Those are summed exactly.
#include <algorithm>

#include "ir/interpreter.h"
#include "onnx/operators.h"
#include "onnx/quantise.h"

namespace preheat::importer {
namespace {

bool is_single(Tensor x) { return product(x.shape()) == 1; }

// Input `i` with a value for each element of `x`: from one for the tensor, for each position along the axis, or for
// each block of positions.
Tensor parameter_for(Call& call, int i, Tensor x) {
  const Tensor values = opaque_input(call, i);
  const int64_t block = call.int_attribute("block_size", 0);
  require(block >= 0, "block_size must not be negative");
  call.ignore("axis");
  if (is_single(values)) return values.reshape({}).broadcast(x.shape());
  const int axis = call.axis_attribute(x.rank(), 1);
  std::vector<Expr> index = axis_vars(x.shape());
  Shape shape = x.shape();
  if (block == 0) {
    index = {index[axis]};
    shape = {shape[axis]};
  } else {
    index[axis] = floor_div(index[axis], block);
    shape[axis] = ceil_div(shape[axis], block);
  }
  return values.broadcast(shape).view(x.shape(), index);
}

DType dtype_attribute(Call& call, std::string_view name, DType fallback) {
  const int64_t number = call.int_attribute(name, 0);
  return number == 0 ? fallback : dtype_of(number);
}

// The cast saturates.
Tensor round_into(DType dtype, Tensor steps, const Quantity& zero_point) {
  require(is_integer(dtype), "a quantised type must be an integer type");
  return (scalar_op(Op::round, {steps}) + zero_point.beside(steps).cast(steps.dtype())).cast(dtype);
}

Tensor quantize(Call& call) {
  call.ignore("saturate");  // of 8-bit floats
  const Tensor x = call.input(0);
  const Tensor scale = parameter_for(call, 1, x);
  const DType precision = dtype_attribute(call, "precision", scale.dtype());
  if (!is_float(precision)) unsupported("dividing by an integer scale");
  const Tensor steps = (x.cast(precision).widened() / scale.cast(precision).widened()).cast(precision).widened();
  const DType dtype = dtype_attribute(call, "output_dtype", call.has_input(2) ? call.input(2).dtype() : DType::u8);
  return round_into(dtype, steps, call.has_input(2) ? Quantity(parameter_for(call, 2, x)) : 0);
}

Tensor dequantize(Call& call) {
  Tensor x = opaque_input(call, 0);
  require(is_integer(x.dtype()), "its input must have an integer type");
  const Tensor scale = parameter_for(call, 1, x);
  require(is_float(scale.dtype()), "its scale must be a float");
  if (call.has_input(2)) x = x.cast(DType::i32) - parameter_for(call, 2, x).cast(DType::i32);
  const Tensor wide = scale.widened();
  return (x.cast(wide.dtype()) * wide).cast(dtype_attribute(call, "output_dtype", scale.dtype()));
}

Tensor dynamic_quantize(Call& call) {
  const Quantised x = quantise_dynamically(call.input(0));
  call.set_output(1, x.scale);
  call.set_output(2, x.zero_point);
  return x.values;
}

// Input `i`, shaped to broadcast with a tensor that has `later_axes` after the one that a vector runs along.
Tensor parameter_before(Call& call, int i, int later_axes) {
  const Tensor values = opaque_input(call, i);
  if (is_single(values)) return values.reshape({});
  if (values.rank() != 1) return values;
  Shape shape(later_axes + 1, 1);
  shape[0] = values.size(0);
  return values.reshape(shape);
}

// Input `i` less its zero point, as i32.
Tensor centred(Call& call, int i, int zero_point, int later_axes) {
  const Tensor x = opaque_input(call, i);
  require(x.dtype() == DType::i8 || x.dtype() == DType::u8, fmt::format("input {} must be i8 or u8", i));
  if (!call.has_input(zero_point)) return x.cast(DType::i32);
  require(call.input(zero_point).dtype() == x.dtype(), "a zero point must have the type of its tensor");
  return x.cast(DType::i32) - parameter_before(call, zero_point, later_axes).cast(DType::i32).broadcast(x.shape());
}

// Operator `name` of two centred tensors, which it sums along `a_axis` and `b_axis` with `terms` products for each
// position. Only floats have tiled products, and in short enough runs those are exact at any --precision: every float
// type holds the operands, and the sums are f32.
Tensor exact_product(Call& call, std::string_view name, Tensor a, int a_axis, Tensor b, int b_axis, const Expr& terms) {
  constexpr int64_t kExactTerms = (1 << 24) / (255 * 255);
  constexpr int64_t kMostRuns = 64;  // each is a launch
  const Expr depth = b.size(b_axis);
  if (bounds(depth * terms).high <= kExactTerms) {
    return call.lower_as(name, {a.cast(DType::f32), b.cast(DType::f32)}).cast(DType::i32);
  }
  const int64_t longest = kExactTerms / bounds(terms).high;
  const int64_t run = longest > 16 ? longest / 16 * 16 : longest;  // whole vectors
  const int64_t length = depth.constant_term();
  if (!depth.is_constant() || a.size(a_axis) != depth || length > run * kMostRuns) return call.lower_as(name, {a, b});
  std::optional<Tensor> sum;
  for (int64_t start = 0; start < length; start += run) {
    const auto part = [&](Tensor x, int axis) {
      return x.slice(axis, start, std::min(run, length - start)).cast(DType::f32);
    };
    const Tensor partial = call.lower_as(name, {part(a, a_axis), part(b, b_axis)}).cast(DType::i32);
    sum = sum ? *sum + partial : partial;
  }
  return sum.value();
}

Tensor integer_matmul(Call& call, Tensor a, int b_input, int b_zero_point) {
  const Tensor b = centred(call, b_input, b_zero_point, 0);
  require(a.rank() > 0 && b.rank() > 0, "a scalar has no matrix product");
  return exact_product(call, "MatMul", a, a.rank() - 1, b, std::max(b.rank() - 2, 0), 1);
}

Tensor scaled_with_bias(Call& call, Tensor sums, Tensor left_scale, int right_scale, int bias) {
  const Tensor scale = left_scale.widened() * parameter_before(call, right_scale, 0).widened();
  Tensor y = sums.cast(DType::f32) * scale.broadcast(sums.shape());
  if (call.has_input(bias)) y = y + call.input(bias).widened().broadcast(y.shape());
  return y.cast(left_scale.dtype());
}

Tensor matmul_integer_to_float(Call& call) {
  const Tensor sums = integer_matmul(call, centred(call, 0, 4, 1), 1, 5);
  return scaled_with_bias(call, sums, parameter_before(call, 2, 1), 3, 6);
}

Tensor dynamic_quantize_matmul(Call& call) {
  const Quantised a = quantise_dynamically(call.input(0));
  return scaled_with_bias(call, integer_matmul(call, a.centred(), 1, 3), a.scale, 2, 4);
}

Tensor integer_conv(Call& call, int x_zero_point, int filters, int filters_zero_point) {
  const Shape shape = call.input_of_rank(filters, 3).shape();
  const int rank = call.input_of_rank(0, 3).rank();
  require(!call.has_input(x_zero_point) || is_single(call.input(x_zero_point)), "its image must have one zero point");
  const Tensor x = centred(call, 0, x_zero_point, 0);
  return exact_product(call, "Conv", x, 1, centred(call, filters, filters_zero_point, rank - 1), 1,
                       product(std::span(shape).subspan(2)));
}

// QLinearMatMul and QLinearConv number their scales and the result's zero point alike.
Tensor requantised(Call& call, Tensor sums, int axes_after_left, int axes_after_right) {
  const auto scale = [&](int i, int later_axes) { return parameter_before(call, i, later_axes).cast(DType::f32); };
  const Tensor left = scale(1, axes_after_left);
  const Tensor both = left * scale(4, axes_after_right);
  const Tensor factor = (both / scale(6, 0)).broadcast(sums.shape());
  const Tensor zero_point = parameter_before(call, 7, 0).broadcast(sums.shape());
  return round_into(zero_point.dtype(), sums.cast(DType::f32) * factor, zero_point);
}

Tensor qlinear_conv(Call& call) {
  Tensor sums = integer_conv(call, 2, 3, 5);
  if (call.has_input(8)) sums = sums + along_channels(opaque_input(call, 8), sums);
  require(is_single(call.input(1)) && is_single(call.input(6)), "its image and result must have one scale each");
  return requantised(call, sums, 0, sums.rank() - 2);
}

// [rows, count] fields of `bits` bits, from rows of bytes that hold their lowest field first.
Tensor unpacked(Tensor bytes, int64_t bits, const Expr& rows, const Expr& stored, const Expr& count) {
  require(bytes.dtype() == DType::u8, "packed values must be u8");
  const int64_t per_byte = 8 / bits;
  const Shape shape = {rows, count};
  const std::vector<Expr> at = axis_vars(shape);
  const Tensor holder =
      bytes.reshape({rows, ceil_div(stored, per_byte)}).view(shape, {at[0], floor_div(at[1], per_byte)});
  // Multiplying pushes out the higher fields and dividing the lower ones, so that the divisor is a constant.
  std::vector<Expr> lifts;
  for (int64_t field = 1; field <= per_byte; ++field) lifts.emplace_back(int64_t{1} << (8 - bits * field));
  const Tensor lift = from_exprs(bytes.builder(), {per_byte}, lifts, DType::u8).view(shape, {mod(at[1], per_byte)});
  return holder * lift / static_cast<double>(lifts[0].constant_term());
}

Tensor matmul_n_bits(Call& call) {
  call.ignore("accuracy_level");  // it allows less precision than is used here
  const int64_t bits = call.int_attribute("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) unsupported(fmt::format("bits={}", bits));
  const int64_t block = call.int_attribute("block_size");
  require(block > 0 && block % 8 == 0, "block_size must be a power of two, and at least 16");
  const Shape shape = {call.int_attribute("N"), call.int_attribute("K")};
  const Expr blocks = ceil_div(shape[1], block);
  const std::vector<Expr> at = axis_vars(shape);
  const auto for_each_weight = [&](Tensor per_block) {
    return per_block.reshape({shape[0], blocks}).view(shape, {at[0], floor_div(at[1], block)}).cast(DType::f32);
  };
  const Tensor levels = unpacked(opaque_input(call, 1), bits, shape[0], blocks * block, shape[1]).cast(DType::f32);
  Quantity zero_point = 1 << (bits - 1);
  if (call.has_input(3)) {
    const Tensor given = opaque_input(call, 3);
    zero_point = for_each_weight(is_float(given.dtype()) ? given : unpacked(given, bits, shape[0], blocks, blocks));
  }
  const Tensor weights = (levels - zero_point) * for_each_weight(opaque_input(call, 2));
  const Tensor a = call.input(0);
  const Tensor y = call.lower_as("MatMul", {a, weights.cast(a.dtype()).transpose({1, 0})});
  return call.has_input(5) ? y + call.input(5).broadcast(y.shape()) : y;
}

constexpr Operator kQuantiseOperators[] = {
    {"ConvInteger", [](Call& call) { return integer_conv(call, 2, 1, 3); }},
    {"DequantizeLinear", dequantize},
    {"DynamicQuantizeLinear", dynamic_quantize},
    {"MatMulInteger", [](Call& call) { return integer_matmul(call, centred(call, 0, 2, 1), 1, 3); }},
    {"QLinearConv", qlinear_conv},
    {"QLinearMatMul",
     [](Call& call) { return requantised(call, integer_matmul(call, centred(call, 0, 2, 1), 3, 5), 1, 0); }},
    {"QuantizeLinear", quantize},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
    {"com.microsoft.MatMulNBits", matmul_n_bits},
};

}  // namespace

Tensor opaque_input(Call& call, int i) {
  const Tensor x = call.input(i);
  const Node& node = call.builder()[x.id()];
  const auto count = product(node.shape).as_constant();
  const bool is_stored = node.op == Op::table || (node.op == Op::splat && count > 0 && count <= kMostKnownElements);
  return is_stored ? x.sibling(call.builder().weight(evaluate_node(node, {}))) : x;
}

Quantised quantise_dynamically(Tensor x) {
  const std::vector<int> axes = axes_between(0, x.rank());
  // Rows first: one reduction of everything would be the work of one thread or block.
  const auto extreme = [&](Op op) {
    if (x.rank() < 2) return x.reduce(op, axes, false);
    return x.reduce(op, {x.rank() - 1}).reduce(op, axes, false);
  };
  const Tensor low = minimum(extreme(Op::min), 0);
  const Tensor high = maximum(extreme(Op::max), 0);
  const Tensor scale = select(equal(low, high), 1, (high - low) / 255);
  const Tensor zero_point = round_into(DType::u8, -low / scale, 0);
  return {round_into(DType::u8, x / scale, zero_point), scale, zero_point};
}

std::span<const Operator> quantise_operators() { return kQuantiseOperators; }

}  // namespace preheat::importer
