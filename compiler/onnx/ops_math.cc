// Elementwise arithmetic, comparison, logic and casts.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/operators.h"

namespace preheat::importer {
namespace {

template <Op op>
Tensor unary(Call& call) {
  return scalar_op(op, {call.input(0)});
}

// Before opset 7 the second operand broadcast only if asked to, and could line up with any axis of the first.
Tensor second_operand(Call& call) {
  const Tensor b = call.input(1);
  if (call.opset() >= 7 || !call.flag("broadcast") || !call.has_attribute("axis")) return b;
  const int rank = call.input(0).rank();
  const int axes_from_there = rank - call.axis_attribute(rank);
  require(b.rank() <= axes_from_there, "its second input must fit within the axes of its first");
  Shape shape = b.shape();
  shape.resize(axes_from_there, 1);
  return b.reshape(std::move(shape));
}

template <Op op>
Tensor binary(Call& call) {
  return scalar_op(op, {call.input(0), second_operand(call)});
}

template <Op op>
Tensor swapped(Call& call) {
  return scalar_op(op, {second_operand(call), call.input(0)});
}

template <Op op>
Tensor variadic(Call& call) {
  Tensor result = call.input(0);
  for (int i = 1; i < call.input_count(); ++i) result = scalar_op(op, {result, call.input(i)});
  return result;
}

template <Tensor (*function)(Tensor)>
Tensor formula(Call& call) {
  return function(call.input(0));
}

Tensor sign(Tensor x) { return select(x > 0, 1, select(x < 0, -1, x)); }

Tensor tan(Tensor x) { return sin(x) / cos(x); }

// In halves, so that it overflows no sooner than the result does.
Tensor cosh(Tensor x) {
  const Tensor root = exp(abs(x) * 0.5);
  return root * 0.5 * root + 0.5 / root / root;
}

// Unlike a difference of exponentials, this keeps its precision near 0.
Tensor sinh(Tensor x) { return tanh(x) * cosh(x); }

// Past this, x*x - 1 and x*x + 1 round to x*x in every dtype.
constexpr double kHuge = 1e9;

Tensor asinh(Tensor x) {
  const Tensor size = abs(x);
  const Tensor moderate = log1p(size + x * x / (1 + sqrt(1 + x * x)));
  return sign(x) * select(size > kHuge, log(size) + std::numbers::ln2, moderate);
}

Tensor acosh(Tensor x) {
  const Tensor excess = x - 1;
  return select(x > kHuge, log(x) + std::numbers::ln2, log1p(excess + sqrt(excess) * sqrt(x + 1)));
}

Tensor atanh(Tensor x) { return 0.5 * (log1p(x) - log1p(-x)); }

// The angle of the point (x, y), for x >= 0. The first guess is within 0.072, and each step takes an error of e to
// e - tan(e), about e^3/3.
Tensor angle_of(Tensor x, Tensor y) {
  Tensor angle = y / (abs(y) + x) * (std::numbers::pi / 2);
  for (int step = 0; step < (x.dtype() == DType::f64 ? 3 : 2); ++step) {
    const Tensor s = sin(angle);
    const Tensor c = cos(angle);
    angle = angle - (x * s - y * c) / (x * c + y * s);
  }
  return angle;
}

Tensor atan(Tensor x) { return angle_of(minimum(1 / abs(x), 1), clamp(x, -1, 1)); }
Tensor asin(Tensor x) { return angle_of(sqrt((1 - x) * (1 + x)), x); }
Tensor acos(Tensor x) { return 2 * angle_of(sqrt(1 + x), sqrt(1 - x)); }

Tensor integer_power(Tensor base, int64_t exponent) {
  Tensor result = base.filled(1);
  for (Tensor square = base; exponent > 0; exponent /= 2, square = square * square) {
    if (exponent % 2 == 1) result = result * square;
  }
  return result;
}

// Exact for a whole exponent, where the result fits. Otherwise it is truncated.
Tensor integer_power(Tensor base, Tensor exponent) {
  // Past 63 only the powers of 0, 1 and -1 fit, and those depend only on whether the exponent is odd.
  const Tensor whole = exponent.cast(DType::i64);
  const Tensor bits = select((whole < 0) | (whole > 63), (whole & whole.filled(1)) + 62, whole);
  Tensor result = base.filled(1);
  Tensor square = base;
  for (int bit = 1; bit < 64; bit *= 2, square = square * square) {
    result = select(equal(bits & bits.filled(bit), 0), result, result * square);
  }
  result = select((exponent < 0) & !equal(abs(base), 1), 0, result);
  if (!is_float(exponent.dtype())) return result;
  const Tensor real = pow(base.cast(DType::f64), exponent.cast(DType::f64));
  return select(equal(floor(exponent), exponent), result, real.cast(base.dtype()));
}

Tensor power(Call& call) {
  const Tensor base = call.input(0);
  const Tensor exponent = second_operand(call);
  const auto single = call.scalar_if_known(exponent.cast(DType::f64), /*read_weights=*/call.training() == nullptr);
  if (!single && is_float(base.dtype())) return pow(base, exponent.cast(base.dtype()));
  const double value = single ? single->real() : -1;
  const Tensor spread = base.broadcast(call.builder().broadcast_shape(base.shape(), exponent.shape()));
  if (is_float(base.dtype())) return pow(spread, value);
  if (value < 0 || value > kHuge || value != std::floor(value)) return integer_power(base, exponent);
  return integer_power(spread, static_cast<int64_t>(value));
}

// The padding up to a multiple, (d - n % d) % d, is written with n rounded up: the padded size is then plainly a
// multiple of d, and plainly positive.
Expr remainder_of_size(const Expr& a, const Expr& divisor) {
  const Expr down = floor_div(a, divisor);
  const auto is_negative = [](const AtomPtr& atom) { return atom->range.low < 0; };
  const bool rounds_a_negative = std::ranges::any_of(
      down.terms(), [&](const Term& term) { return std::ranges::any_of(term.factors, is_negative); });
  return a - divisor * (rounds_a_negative ? -ceil_div(-a, divisor) : down);
}

Tensor modulo(Call& call) {
  const Tensor divisor = call.input(1);
  const auto sizes = call.sizes_if_known(call.input(0));
  const auto by = call.sizes_if_known(divisor);
  if (!call.flag("fmod") && sizes && by && sizes->size() == 1 && by->size() == 1 && bounds(by->front()).low > 0 &&
      !sizes->front().is_constant() && divisor.dtype() == call.input(0).dtype()) {
    const Shape shape(std::max(call.input(0).rank(), divisor.rank()), 1);
    return iota(call.builder(), shape, remainder_of_size(sizes->front(), by->front()), divisor.dtype());
  }
  const Tensor rest = scalar_op(Op::rem, {call.input(0), divisor});
  if (call.flag("fmod") || is_unsigned_integer(rest.dtype())) return rest;
  return select(((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0)), rest + divisor, rest);
}

Tensor bit_shift(Call& call) {
  const Tensor x = call.input(0);
  if (!is_unsigned_integer(x.dtype())) unsupported(fmt::format("shifting {}", name_of(x.dtype())));
  // The last factor, 0, serves every shift by the width or more: multiplying and dividing by it both give 0.
  const auto width = static_cast<int>(8 * size_of(x.dtype()));
  std::vector<Scalar> powers(width + 1);
  for (int bit = 0; bit < width; ++bit) powers[bit] = Scalar::from_integer(static_cast<int64_t>(uint64_t{1} << bit));
  const NodeId table = call.builder().table(Array::from_scalars(x.dtype(), {width + 1}, powers));
  const Tensor factor = x.sibling(call.builder().gather(table, {0}, {minimum(call.input(1), width).id()}, {0}));
  require(call.has_attribute("direction"), "attribute 'direction' is required");
  return call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? x * factor : x / factor;
}

Tensor bitwise_not(Tensor x) {
  return x ^ x.filled(is_signed_integer(x.dtype()) ? Scalar::from_integer(-1) : Scalar::highest(x.dtype()));
}

Tensor is_infinite(Call& call) {
  const Tensor x = call.input(0);
  Tensor result = iota(call.builder(), x.shape(), 0, DType::boolean);
  if (call.flag("detect_positive", true)) result = result | equal(x, INFINITY);
  if (call.flag("detect_negative", true)) result = result | equal(x, -INFINITY);
  return result;
}

Tensor clip(Call& call) {
  Tensor x = call.input(0);
  if (call.opset() < 11) {
    if (call.has_attribute("min")) x = maximum(x, call.float_attribute("min"));
    return call.has_attribute("max") ? minimum(x, call.float_attribute("max")) : x;
  }
  if (call.has_input(1)) x = maximum(x, call.input(1).reshape({}));
  return call.has_input(2) ? minimum(x, call.input(2).reshape({})) : x;
}

Tensor cast_to(Call& call, DType to) {
  // Both concern 8-bit floats only.
  call.ignore("saturate");
  call.ignore("round_mode");
  return call.input(0).cast(to);
}

Tensor bit_cast(Call& call) {
  return call.input(0).sibling(call.builder().bitcast(call.input(0).id(), dtype_of(call.int_attribute("to"))));
}

constexpr Operator kMathOperators[] = {
    {"Abs", unary<Op::abs>},
    {"Acos", formula<acos>, Compute::in_f32},
    {"Acosh", formula<acosh>, Compute::in_f32},
    {"Add", binary<Op::add>},
    {"And", binary<Op::bit_and>},
    {"Asin", formula<asin>, Compute::in_f32},
    {"Asinh", formula<asinh>, Compute::in_f32},
    {"Atan", formula<atan>, Compute::in_f32},
    {"Atanh", formula<atanh>, Compute::in_f32},
    {"BitCast", bit_cast},
    {"BitShift", bit_shift},
    {"BitwiseAnd", binary<Op::bit_and>},
    {"BitwiseNot", formula<bitwise_not>},
    {"BitwiseOr", binary<Op::bit_or>},
    {"BitwiseXor", binary<Op::bit_xor>},
    {"Cast", [](Call& call) { return cast_to(call, dtype_of(call.int_attribute("to"))); }},
    {"CastLike", [](Call& call) { return cast_to(call, call.input(1).dtype()); }},
    {"Ceil", unary<Op::ceil>},
    {"Clip", clip},
    {"Cos", unary<Op::cos>},
    {"Cosh", formula<cosh>, Compute::in_f32},
    {"Div", binary<Op::div>},
    {"Equal", binary<Op::equal>},
    {"Erf", unary<Op::erf>},
    {"Exp", unary<Op::exp>},
    {"Expm1", formula<expm1>, Compute::in_f32},
    {"Floor", unary<Op::floor>},
    {"Greater", swapped<Op::less>},
    {"GreaterOrEqual", swapped<Op::less_equal>},
    {"IsInf", is_infinite},
    {"IsNaN", formula<is_nan>},
    {"Less", binary<Op::less>},
    {"LessOrEqual", binary<Op::less_equal>},
    {"Log", unary<Op::log>},
    {"Log1p", formula<log1p>, Compute::in_f32},
    {"Max", variadic<Op::max>},
    {"Mean", [](Call& call) { return variadic<Op::add>(call) / call.input_count(); }, Compute::in_f32},
    {"Min", variadic<Op::min>},
    {"Mod", modulo},
    {"Mul", binary<Op::mul>},
    {"Neg", unary<Op::neg>},
    {"Not", [](Call& call) { return !call.input(0); }},
    {"Or", binary<Op::bit_or>},
    {"Pow", power, Compute::in_f32},
    {"Reciprocal", [](Call& call) { return 1 / call.input(0); }},
    {"Round", unary<Op::round>},
    {"Sign", formula<sign>},
    {"Sin", unary<Op::sin>},
    {"Sinh", formula<sinh>, Compute::in_f32},
    {"Sqrt", unary<Op::sqrt>},
    {"Sub", binary<Op::sub>},
    {"Sum", variadic<Op::add>},
    {"Tan", formula<tan>, Compute::in_f32},
    {"Tanh", unary<Op::tanh>},
    {"Where", [](Call& call) { return select(call.input(0), call.input(1), call.input(2)); }},
    {"Xor", binary<Op::bit_xor>},
};

}  // namespace

std::span<const Operator> math_operators() { return kMathOperators; }

}  // namespace preheat::importer
