#include "ir/op.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace preheat {
namespace {

// In the order of the enum.
constexpr auto kTraits = std::to_array<OpTraits>({
    {"input", 0},
    {"weight", 0},
    {"table", 0},
    {"splat", 0},
    {"iota", 0},
    {"view", 1},
    {"concat", -1},
    {"gather", -1},
    {"reduce", 1},
    {"matmul", 2, Accepts::numbers},
    {"conv", 2, Accepts::numbers},
    {"copy", 1},
    {"variable", 0},
    {"update", 2},
    {"alias", -1},
    {"custom", -1},
    {"measure", 1},
    {"loop", 0},
    {"repeat", 0},
    {"all_reduce", 1},
    {"all_gather", 1},
    {"reduce_scatter", 1},
    {"all_to_all", 1},
    {"broadcast", -1},
    {"send", 1},
    {"recv", 0},
    {"scan", 1, Accepts::numbers},
    {"sort", 1},
    {"scatter", 3},
    {"suppress", 7},
    {"cast", 1},
    {"bitcast", 1},
    {"neg", 1, Accepts::numbers},
    {"abs", 1, Accepts::numbers},
    {"exp", 1, Accepts::floats},
    {"log", 1, Accepts::floats},
    {"sqrt", 1, Accepts::floats},
    {"erf", 1, Accepts::floats},
    {"tanh", 1, Accepts::floats},
    {"sin", 1, Accepts::floats},
    {"cos", 1, Accepts::floats},
    {"floor", 1, Accepts::floats},
    {"ceil", 1, Accepts::floats},
    {"round", 1, Accepts::floats},
    {"add", 2, Accepts::numbers, true},
    {"sub", 2, Accepts::numbers},
    {"mul", 2, Accepts::numbers, true},
    {"div", 2, Accepts::numbers},
    {"rem", 2, Accepts::numbers},
    {"pow", 2, Accepts::floats},
    {"min", 2, Accepts::any, true},
    {"max", 2, Accepts::any, true},
    {"bit_and", 2, Accepts::bits, true},
    {"bit_or", 2, Accepts::bits, true},
    {"bit_xor", 2, Accepts::bits, true},
    {"equal", 2, Accepts::any, true, true},
    {"less", 2, Accepts::any, false, true},
    {"less_equal", 2, Accepts::any, false, true},
    {"select", 3},
});
static_assert(kTraits.size() == static_cast<size_t>(Op::select) + 1);

// The nearest value that the dtype holds; integers wrap.
Scalar narrow(DType dtype, Scalar value) {
  char bytes[8];
  store_scalar(dtype, value, bytes);
  return load_scalar(dtype, bytes);
}

Scalar from_bool(bool value) { return Scalar::from_integer(value ? 1 : 0); }

Scalar convert(DType from, DType to, Scalar x) {
  if (to == DType::boolean) return from_bool(is_float(from) ? x.real() != 0 : x.integer() != 0);
  if (is_float(from) == is_float(to)) return x;
  if (is_float(to)) {
    const auto as_unsigned = static_cast<uint64_t>(x.integer());
    // Straight to f32: by way of f64 a large integer would round twice.
    if (to != DType::f64) {
      return Scalar::from_real(from == DType::u64 ? static_cast<float>(as_unsigned) : static_cast<float>(x.integer()));
    }
    return Scalar::from_real(from == DType::u64 ? static_cast<double>(as_unsigned) : static_cast<double>(x.integer()));
  }
  const double value = x.real();
  if (std::isnan(value)) return {};
  if (value <= static_cast<double>(Scalar::lowest(to).integer())) return Scalar::lowest(to);
  if (value >= static_cast<double>(static_cast<uint64_t>(Scalar::highest(to).integer()))) return Scalar::highest(to);
  return Scalar::from_integer(value < 0 ? static_cast<int64_t>(value)
                                        : static_cast<int64_t>(static_cast<uint64_t>(value)));
}

template <typename T>
Scalar compare(Op op, T x, T y) {
  return from_bool(op == Op::equal ? x == y : op == Op::less ? x < y : x <= y);
}

double apply_real(Op op, double x, double y) {
  switch (op) {
    case Op::neg: return -x;
    case Op::abs: return std::fabs(x);
    case Op::exp: return std::exp(x);
    case Op::log: return std::log(x);
    case Op::sqrt: return std::sqrt(x);
    case Op::erf: return std::erf(x);
    case Op::tanh: return std::tanh(x);
    case Op::sin: return std::sin(x);
    case Op::cos: return std::cos(x);
    case Op::floor: return std::floor(x);
    case Op::ceil: return std::ceil(x);
    case Op::round: return std::nearbyint(x);
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return x * y;
    case Op::div: return x / y;
    case Op::rem: return std::fmod(x, y);
    case Op::pow: return std::pow(x, y);
    case Op::min: return x < y || std::isnan(x) ? x : y;
    case Op::max: return x > y || std::isnan(x) ? x : y;
    default: fail_internal(fmt::format("{} was applied to floats", traits_of(op).name));
  }
}

// In 128 bits, which hold every value of every integer dtype, so that nothing here overflows.
__int128_t apply_integer(Op op, __int128_t x, __int128_t y) {
  switch (op) {
    case Op::neg: return -x;
    case Op::abs: return x < 0 ? -x : x;
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return static_cast<__int128_t>(static_cast<__uint128_t>(x) * static_cast<__uint128_t>(y));
    case Op::div: return y == 0 ? 0 : x / y;
    case Op::rem: return y == 0 ? 0 : x % y;
    case Op::min: return x < y ? x : y;
    case Op::max: return x > y ? x : y;
    case Op::bit_and: return x & y;
    case Op::bit_or: return x | y;
    case Op::bit_xor: return x ^ y;
    default: fail_internal(fmt::format("{} was applied to integers", traits_of(op).name));
  }
}

}  // namespace

const OpTraits& traits_of(Op op) { return kTraits[static_cast<size_t>(op)]; }

std::optional<Op> op_from_name(std::string_view name) {
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (kTraits[i].name == name) return static_cast<Op>(i);
  }
  return std::nullopt;
}

Scalar apply(Op op, DType operand, DType result, std::span<const Scalar> operands) {
  if (op == Op::select) return operands[operands[0].integer() != 0 ? 1 : 2];
  if (op == Op::cast) return narrow(result, convert(operand, result, operands[0]));
  if (op == Op::bitcast) {
    char bytes[8];
    store_scalar(operand, operands[0], bytes);
    return load_scalar(result, bytes);
  }
  const Scalar x = operands.front();
  const Scalar y = operands.back();
  if (is_float(operand)) {
    if (traits_of(op).gives_bool) return compare(op, x.real(), y.real());
    return narrow(result, Scalar::from_real(apply_real(op, x.real(), y.real())));
  }
  const auto widen = [&](Scalar value) -> __int128_t {
    if (operand == DType::u64) return static_cast<uint64_t>(value.integer());
    return value.integer();
  };
  if (traits_of(op).gives_bool) return compare(op, widen(x), widen(y));
  return narrow(result, Scalar::from_integer(static_cast<int64_t>(apply_integer(op, widen(x), widen(y)))));
}

Scalar identity_of(Op combine, DType dtype) {
  if (combine == Op::min) return Scalar::highest(dtype);
  if (combine == Op::max) return Scalar::lowest(dtype);
  return Scalar::of(dtype, combine == Op::mul ? 1 : 0);
}

}  // namespace preheat
