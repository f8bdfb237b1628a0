#include "base/dtype.h"

#include <bit>
#include <cmath>

#include "base/error.h"

namespace preheat {
namespace {

enum class Family { floating, signed_integer, unsigned_integer, boolean };

struct Traits {
  DType dtype;
  std::string_view name;
  size_t size;
  Family family;
};

constexpr Traits kTraits[] = {
    {DType::f32, "f32", 4, Family::floating},         {DType::i64, "i64", 8, Family::signed_integer},
    {DType::f16, "f16", 2, Family::floating},         {DType::bf16, "bf16", 2, Family::floating},
    {DType::f64, "f64", 8, Family::floating},         {DType::boolean, "bool", 1, Family::boolean},
    {DType::i32, "i32", 4, Family::signed_integer},   {DType::i16, "i16", 2, Family::signed_integer},
    {DType::i8, "i8", 1, Family::signed_integer},     {DType::u64, "u64", 8, Family::unsigned_integer},
    {DType::u32, "u32", 4, Family::unsigned_integer}, {DType::u16, "u16", 2, Family::unsigned_integer},
    {DType::u8, "u8", 1, Family::unsigned_integer},
};

const Traits& traits_of(DType dtype) {
  for (const Traits& traits : kTraits) {
    if (traits.dtype == dtype) return traits;
  }
  fail(ErrorKind::invalid, "{} is not a dtype that Preheat knows", static_cast<int>(dtype));
}

}  // namespace

size_t size_of(DType dtype) { return traits_of(dtype).size; }
std::string_view name_of(DType dtype) { return traits_of(dtype).name; }
bool is_float(DType dtype) { return traits_of(dtype).family == Family::floating; }
bool is_signed_integer(DType dtype) { return traits_of(dtype).family == Family::signed_integer; }
bool is_unsigned_integer(DType dtype) { return traits_of(dtype).family == Family::unsigned_integer; }

std::optional<DType> dtype_from_number(int64_t onnx_number) {
  for (const Traits& traits : kTraits) {
    if (static_cast<int64_t>(traits.dtype) == onnx_number) return traits.dtype;
  }
  return std::nullopt;
}

std::optional<DType> dtype_from_name(std::string_view name) {
  for (const Traits& traits : kTraits) {
    if (traits.name == name) return traits.dtype;
  }
  return std::nullopt;
}

float f16_to_float(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t rest = uint32_t{bits & 0x7fffU} << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000U | rest);
  // The product moves the exponent's bias from 15 to 127, and normalises subnormals.
  return std::bit_cast<float>(sign | rest) * 0x1p112F;
}

float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const uint32_t rest = bits & 0x7fffffff;
  if (std::isnan(value)) return sign | 0x7e00;
  if (std::fabs(value) >= 65520.0F) return sign | 0x7c00;
  // Floats near 0.5 are as far apart as f16's subnormals, so the addition does the rounding.
  if (std::fabs(value) < 0x1p-14F) return sign | (std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) & 0x7ff);
  return sign | ((rest - (112U << 23) + 0xfff + ((rest >> 13) & 1)) >> 13);
}

uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

}  // namespace preheat
