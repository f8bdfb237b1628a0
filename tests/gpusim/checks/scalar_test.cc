// Each expression runs on the device over edge values and random ones, and must give what the host computes.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <random>

#include "harness.h"

namespace gpusim::test {
namespace {

constexpr unsigned kCount = 4096;

template <typename T>
std::vector<T> edge_values() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values{0, 1, 2, 31, T(-1), Limits::max(), Limits::lowest()};
  if constexpr (std::is_floating_point_v<T>) {
    values.insert(values.end(), {-0.0, 0.5, -2.5, 65520, 0x1p-25, 0x1p31, Limits::denorm_min(), Limits::infinity(),
                                 Limits::quiet_NaN()});
  }
  return values;
}

// Operand 0 and operand 1 go through every pair of edge values first.
template <typename T>
std::vector<T> operand_values(int operand) {
  const std::vector<T> edges = edge_values<T>();
  std::mt19937_64 random(operand);
  std::vector<T> values;
  for (size_t i = 0; i < edges.size() * edges.size(); ++i) {
    values.push_back(edges[operand == 0 ? i % edges.size() : i / edges.size()]);
  }
  while (values.size() < kCount) {
    const int64_t bits = random();
    if constexpr (std::is_floating_point_v<T>) {
      values.push_back(
          std::ldexp(T(bits), int(random() % (values.size() % 2 ? 8 : 80)) - (values.size() % 2 ? 66 : 100)));
    } else {
      values.push_back(bits >> random() % 64);
    }
  }
  return values;
}

template <typename R>
bool agree(R got, R wanted, int ulps) {
  if constexpr (std::is_floating_point_v<R>) {
    if (std::isnan(wanted)) return std::isnan(got);
    const R ulp = std::max(std::abs(wanted) * std::numeric_limits<R>::epsilon(), std::numeric_limits<R>::denorm_min());
    if (ulps > 0 && std::isfinite(wanted)) return std::abs(got - wanted) <= ulps * ulp;
    return got == wanted && std::signbit(got) == std::signbit(wanted);
  }
  return got == wanted;
}

class Cases {
 public:
  template <typename R, typename T>
  void add(std::string result, std::string type, std::string expression, R (*host)(T, T, T), int ulps = 0) {
    const std::string name = "case" + std::to_string(checks_.size());
    source_ += "extern \"C\" __global__ void " + name + "(" + result + "* out, " + type + "* x, " + type + "* y, " +
               type + "* z) { typedef " + type + " T; int i = blockIdx.x * blockDim.x + threadIdx.x; " +
               "T a = x[i], b = y[i], c = z[i]; out[i] = " + expression + "; }\n";
    checks_.push_back([=, this](Gpu& gpu) {
      const std::vector<T> a = operand_values<T>(0), b = operand_values<T>(1), c = operand_values<T>(2);
      const CUdeviceptr out = gpu.allocate(kCount * sizeof(R));
      ok(launch(gpu.function(source_, name), {{kCount / 128, 1, 1}, 128},
                {out, gpu.upload(a), gpu.upload(b), gpu.upload(c)}));
      const std::vector<R> got = gpu.download<R>(out, kCount);
      for (unsigned i = 0; i < kCount; ++i) {
        const R wanted = host(a[i], b[i], c[i]);
        ASSERT_TRUE(agree(got[i], wanted, ulps)) << expression << " on " << type << " " << +a[i] << ", " << +b[i]
                                                 << ", " << +c[i] << " gave " << +got[i] << ", not " << +wanted;
      }
    });
  }

  void run() {
    Gpu gpu;
    for (const auto& check : checks_) check(gpu);
  }

 private:
  std::string source_ =
#include "scalars.cuh.inc"
      ;
  std::vector<std::function<void(Gpu&)>> checks_;
};

// `T` and `type` name the operands' type.
#define HOST(R, expression) \
  +[]([[maybe_unused]] T a, [[maybe_unused]] T b, [[maybe_unused]] T c) -> R { return expression; }
#define DIFFERENT(R, device, host) cases.add(#R == std::string("T") ? type : #R, type, #device, HOST(R, host))
#define SAME(R, expression) DIFFERENT(R, expression, expression)
#define WITHIN(ulps, call) cases.add(type, type, #call, HOST(T, std::call), ulps)

template <typename T>
void add_integer_cases(Cases& cases, const std::string& type) {
  SAME(T, uint64_t(a) * uint64_t(b) - uint64_t(c));
  SAME(T, b == 0 || b == T(-1) ? c : (a / b) ^ (c % b));
  SAME(T, (a / 7) ^ (b % 10));
  SAME(T, (uint64_t(a) << (b & 63)) ^ (c >> (b & (8 * sizeof(T) - 1))));
  SAME(T, (a < b ? a : b) | (~c & (a > c ? a : c)));
  SAME(T, a < 1 ? -uint64_t(a) : uint64_t(a));
  SAME(uint8_t, (a == b) + 2 * (a <= c) + 4 * (a != 0 && b > c));
  SAME(int64_t, a);
  SAME(int8_t, a);
  SAME(float, a);
  SAME(double, a);
}

TEST(Scalars, IntegersOfEveryWidth) {
  Cases cases;
  add_integer_cases<int8_t>(cases, "int8_t");
  add_integer_cases<uint8_t>(cases, "uint8_t");
  add_integer_cases<int16_t>(cases, "int16_t");
  add_integer_cases<uint16_t>(cases, "uint16_t");
  add_integer_cases<int32_t>(cases, "int32_t");
  add_integer_cases<uint32_t>(cases, "uint32_t");
  add_integer_cases<int64_t>(cases, "int64_t");
  add_integer_cases<uint64_t>(cases, "uint64_t");
  cases.run();
}

TEST(Scalars, BitInstructions) {
  Cases cases;
  {
    using T = uint32_t;
    const std::string type = "uint32_t";
    DIFFERENT(T, __umulhi(a, b), uint64_t(a) * b >> 32);
    DIFFERENT(int32_t, __mulhi(a, b), int64_t(int32_t(a)) * int32_t(b) >> 32);
    DIFFERENT(T, __popc(a) + 64 * __clz(b), std::popcount(a) + 64 * std::countl_zero(b));
    DIFFERENT(T, __ffs(a), a ? std::countr_zero(a) + 1 : 0);
    DIFFERENT(T, __funnelshift_l(a, a, b) + __funnelshift_r(c, c, b), std::rotl(a, b % 32) + std::rotr(c, b % 32));
    DIFFERENT(T, bfe_u(a, b % 40, c % 40), uint64_t(a) >> b % 40 & ((uint64_t(1) << c % 40) - 1));
    DIFFERENT(T, bfi(a, b), (b & ~0x3fe0u) | (a & 0x1ff) << 5);
    DIFFERENT(T, lop3(a, b, c), (a & b) | (~a & c));
    DIFFERENT(T, prmt(a, b), (a & 0xff) | (b >> 8 & 0xff00) | (a << 8 & 0xff0000) | (a & 0x8000 ? 0xff000000 : 0));
    DIFFERENT(T, dp2a(a, b, c), int16_t(a) * (b >> 16 & 0xff) + int16_t(a >> 16) * (b >> 24) + c);
    DIFFERENT(T, dp4a(a, c), (a & 0xff) + 2 * (a >> 8 & 0xff) - (a >> 24) + c);
    DIFFERENT(T, shl(a, b), b < 32 ? a << b : 0);
    DIFFERENT(T, shr(a, b), int32_t(a) >> std::min(b, 31u));
    SAME(int64_t, int64_t(int32_t(a)) * int32_t(b) + c);
    SAME(uint64_t, uint64_t(a) * b + c);
  }
  using T = int64_t;
  const std::string type = "int64_t";
  DIFFERENT(T, __mul64hi(a, b), __int128(a) * b >> 64);
  DIFFERENT(T, __umul64hi(a, b), static_cast<unsigned __int128>(uint64_t(a)) * uint64_t(b) >> 64);
  DIFFERENT(T, bfe_s(a, 20, 13), a << 31 >> 51);
  cases.run();
}

template <typename I>
I saturated(long double a, I from_nan) {
  using Limits = std::numeric_limits<I>;
  return std::isnan(a) ? from_nan : I(std::clamp<long double>(a, Limits::min(), Limits::max()));
}

// The bounds are those of the CUDA programming guide, with one more for the host's library.
template <typename T>
void add_float_cases(Cases& cases, const std::string& type) {
  SAME(T, a / b - c);
  SAME(uint8_t, (a < b) + 2 * (a >= c) + 4 * (a != b) + 8 * !(b > c) + 16 * (a == c) + 32 * (a != a));
  SAME(float, -a);
  SAME(double, a);
  DIFFERENT(int32_t, int32_t(a), saturated<int32_t>(a, sizeof(T) == 4 ? 0 : INT32_MIN));
  DIFFERENT(uint64_t, uint64_t(a), saturated<uint64_t>(a, uint64_t(1) << 63));
  WITHIN(0, fma(a, b, c));
  WITHIN(0, sqrt(a));
  WITHIN(0, rint(a));
  WITHIN(0, round(a));
  WITHIN(0, floor(a));
  WITHIN(0, ceil(a));
  WITHIN(0, fmod(a, b));
  WITHIN(0, copysign(a, b));
  WITHIN(1, fmin(a, b));
  WITHIN(3, exp(a));
  WITHIN(2, log(a));
  WITHIN(2, log1p(a));
  WITHIN(3, erf(a));
  WITHIN(3, tanh(a));
  WITHIN(3, sin(a));
  WITHIN(3, cos(a));
  WITHIN(5, tan(a));
  WITHIN(3, atan(a));
  WITHIN(3, acos(a));
  WITHIN(5, pow(a, b));
}

TEST(Scalars, FloatsAndTheMathLibrary) {
  Cases cases;
  add_float_cases<float>(cases, "float");
  add_float_cases<double>(cases, "double");
  cases.run();
}

// Rounds to a format with `digits` bits of precision whose smallest normal number is 2^min_exponent.
float rounded(double a, int digits, int min_exponent, double largest, double (*round)(double) = std::nearbyint) {
  if (!std::isfinite(a) || a == 0) return a;
  const double step = std::ldexp(1.0, std::max(std::ilogb(a), min_exponent) - digits + 1),
               result = round(a / step) * step;
  return std::abs(result) > largest ? a * INFINITY : result;
}
float as_f16(double a) { return rounded(a, 11, -14, 65504); }
float as_bf16(double a) { return rounded(a, 8, -126, 0x1.fep127); }

float decode_f16(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                                         : std::ldexp(fraction + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
  return bits >> 15 ? -magnitude : magnitude;
}

float sum_towards_zero(float a, float b) {
  const float sum = a + b, b_part = sum - a, error = (a - (sum - b_part)) + (b - b_part);
  const bool overflowed = std::isinf(sum) && std::isfinite(a) && std::isfinite(b);
  return overflowed || double(error) * sum < 0 ? std::nextafter(sum, 0.0f) : sum;
}

TEST(Scalars, NarrowFloatsAndRoundingModes) {
  Cases cases;
  {
    using T = uint16_t;
    const std::string type = "uint16_t";
    DIFFERENT(float, from_f16(a), decode_f16(a));
  }
  {
    using T = double;
    const std::string type = "double";
    DIFFERENT(float, from_f16(to_f16(a)), as_f16(a));
    // Just past a tie, which rounding to f32 first would lose.
    DIFFERENT(float, from_f16(to_f16(2049 + fabs(a) * 0x1p-30)), as_f16(2049 + std::abs(a) * 0x1p-30));
  }
  using T = float;
  const std::string type = "float";
  DIFFERENT(T, from_f16(to_f16(a)), as_f16(a));
  DIFFERENT(T, from_bf16(to_bf16(a)), as_bf16(a));
  DIFFERENT(T, from_f16(to_f16x2(a, b) >> 16), as_f16(a));
  DIFFERENT(T, from_bf16(to_bf16x2(a, b)), as_bf16(b));
  DIFFERENT(T, __uint_as_float(to_tf32(fminf(a, 1e38f))), rounded(std::fmin(a, 1e38f), 11, -126, INFINITY, std::round));
  DIFFERENT(T, max_nan(a, b), std::isunordered(a, b) ? NAN : a == b && std::signbit(a) ? b : std::max(a, b));
  DIFFERENT(T, min_nan(a, b), std::isunordered(a, b) ? NAN : a == b && std::signbit(b) ? b : std::min(a, b));
  DIFFERENT(T, __fadd_rz(a, b), sum_towards_zero(a, b));
  DIFFERENT(T, __saturatef(a) + 1, std::isnan(a) ? 1 : std::clamp(a, 0.0f, 1.0f) + 1);
  cases.run();
}

}  // namespace
}  // namespace gpusim::test
