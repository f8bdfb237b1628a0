// f32 and f64 instructions. Approximate ones give the C library's result, which is within their stated error.
#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>

#include "ptx/lowering.h"

namespace gpusim::ptx {
namespace {

static_assert(FE_TONEAREST == 0, "Op::rounding takes 0 for the default");

// A GPU makes one f32 NaN, and it is positive; the host's may be negative.
template <typename T>
constexpr T kNan = std::bit_cast<T>(~std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>{0} >> 1);

// Of zeros, the negative one is the smaller.
template <typename T>
T smaller(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <typename T>
T larger(T a, T b) {
  return std::isnan(b) || a > b || (a == b && !std::signbit(a)) ? a : b;
}

template <typename T>
class FloatInstruction {
 public:
  FloatInstruction(Lowering& l, Type type) : l_(l), type_(type), flushes_(l.take("ftz")) {}

  void lower() {
    if (l_.opcode() == "setp") return write_comparison(l_, compare());
    if (l_.opcode() == "testp") return l_.write(classify(), kPredicate);
    Reg result = l_.take("approx") || l_.take("full") ? approximate() : exact();
    if (flushes_) result = flush_subnormal(l_, result, type_);
    if (type_ == kF32 && l_.take("sat")) result = saturate(l_, result);
    l_.write(result, type_);
  }

 private:
  Reg exact() {
    const std::string_view op = l_.opcode();
    if (op == "abs") return unary([](T a) { return std::abs(a); });
    if (op == "neg") return unary([](T a) { return -a; });
    if (op == "copysign") return binary([](T a, T b) { return std::copysign(b, a); });
    if (op == "min" && l_.take("NaN"))
      return binary([](T a, T b) { return std::isunordered(a, b) ? kNan<T> : smaller(a, b); });
    if (op == "max" && l_.take("NaN"))
      return binary([](T a, T b) { return std::isunordered(a, b) ? kNan<T> : larger(a, b); });
    if (op == "min") return binary([](T a, T b) { return smaller(a, b); });
    if (op == "max") return binary([](T a, T b) { return larger(a, b); });

    rounding_ = std::max(take_rounding(l_), 0);
    if (op == "add") return binary([](T a, T b) { return a + b; });
    if (op == "sub") return binary([](T a, T b) { return a - b; });
    if (op == "mul") return binary([](T a, T b) { return a * b; });
    if (op != "fma" && op != "mad") return quotient_or_root();
    return l_.compute(lanewise<T, T, T>([](T a, T b, T c) { return std::fma(a, b, c); }), {in(1), in(2), in(3)},
                      rounding_);
  }

  Reg approximate() {
    const std::string_view op = l_.opcode();
    if (op == "rsqrt") return unary([](T a) -> T { return 1 / std::sqrt(double{a}); });
    if (op == "ex2") return unary([](T a) { return std::exp2(a); });
    if (op == "lg2") return unary([](T a) { return std::log2(a); });
    if (op == "sin") return unary([](T a) { return std::sin(a); });
    if (op == "cos") return unary([](T a) { return std::cos(a); });
    if (op == "tanh") return unary([](T a) { return std::tanh(a); });
    return quotient_or_root();
  }

  Reg quotient_or_root() {
    if (l_.opcode() == "div") return binary([](T a, T b) { return a / b; });
    if (l_.opcode() == "rcp") return unary([](T a) { return 1 / a; });
    if (l_.opcode() == "sqrt") return unary([](T a) { return std::sqrt(a); });
    l_.unknown();
  }

  Reg compare() {
    if (l_.take("eq")) return binary([](T a, T b) { return a == b; });
    if (l_.take("ne")) return binary([](T a, T b) { return a < b || a > b; });
    if (l_.take("lt")) return binary([](T a, T b) { return a < b; });
    if (l_.take("le")) return binary([](T a, T b) { return a <= b; });
    if (l_.take("gt")) return binary([](T a, T b) { return a > b; });
    if (l_.take("ge")) return binary([](T a, T b) { return a >= b; });
    if (l_.take("equ")) return binary([](T a, T b) { return !(a < b || a > b); });
    if (l_.take("neu")) return binary([](T a, T b) { return a != b; });
    if (l_.take("ltu")) return binary([](T a, T b) { return !(a >= b); });
    if (l_.take("leu")) return binary([](T a, T b) { return !(a > b); });
    if (l_.take("gtu")) return binary([](T a, T b) { return !(a <= b); });
    if (l_.take("geu")) return binary([](T a, T b) { return !(a < b); });
    if (l_.take("num")) return binary([](T a, T b) { return !std::isunordered(a, b); });
    if (l_.take("nan")) return binary([](T a, T b) { return std::isunordered(a, b); });
    l_.unknown();
  }

  Reg classify() {
    if (l_.take("finite")) return unary([](T a) { return std::isfinite(a); });
    if (l_.take("infinite")) return unary([](T a) { return std::isinf(a); });
    if (l_.take("number")) return unary([](T a) { return !std::isnan(a); });
    if (l_.take("notanumber")) return unary([](T a) { return std::isnan(a); });
    l_.unknown();
  }

  Reg in(size_t index) {
    const Reg value = l_.read(index, type_);
    return flushes_ ? flush_subnormal(l_, value, type_) : value;
  }
  Reg unary(auto f) { return l_.compute(lanewise<T>(f), {in(1)}, rounding_); }
  Reg binary(auto f) { return l_.compute(lanewise<T, T>(f), {in(1), in(2)}, rounding_); }

  Lowering& l_;
  Type type_;
  bool flushes_;
  int rounding_ = FE_TONEAREST;
};

}  // namespace

void lower_float(Lowering& l, Type type) {
  if (type == kF32) return FloatInstruction<float>(l, type).lower();
  if (type == kF64) return FloatInstruction<double>(l, type).lower();
  l.unknown();
}

int take_rounding(Lowering& l) {
  constexpr int kModes[] = {-1, FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  return kModes[l.take_one_of({"rn", "rz", "rm", "rp"}) + 1];
}

Reg flush_subnormal(Lowering& l, Reg value, Type type) {
  const auto flush = []<typename T>(T a) {
    return std::abs(a) < std::numeric_limits<T>::min() ? std::copysign(T{0}, a) : a;
  };
  return l.compute(type.is_wide() ? lanewise<double>(flush) : lanewise<float>(flush), {value});
}

Reg saturate(Lowering& l, Reg value) {
  return l.compute(lanewise<float>([](float a) { return a > 1 ? 1 : a > 0 ? a : 0; }), {value});
}

}  // namespace gpusim::ptx
