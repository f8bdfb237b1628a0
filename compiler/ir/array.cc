#include "ir/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "ir/op.h"

namespace preheat {
namespace {

template <typename T>
T load(const char* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <typename T>
void store(T value, char* destination) {
  std::memcpy(destination, &value, sizeof value);
}

}  // namespace

Scalar Scalar::of(DType dtype, double value) {
  const Scalar real = from_real(value);
  return apply(Op::cast, DType::f64, dtype, {&real, 1});
}

Scalar Scalar::lowest(DType dtype) {
  if (is_float(dtype)) return from_real(-std::numeric_limits<double>::infinity());
  return from_integer(is_signed_integer(dtype) ? ~highest(dtype).integer() : 0);
}

Scalar Scalar::highest(DType dtype) {
  if (is_float(dtype)) return from_real(std::numeric_limits<double>::infinity());
  if (dtype == DType::boolean) return from_integer(1);
  const size_t unused_bits = 64 - 8 * size_of(dtype) + (is_signed_integer(dtype) ? 1 : 0);
  return from_integer(static_cast<int64_t>(~uint64_t{0} >> unused_bits));
}

Scalar load_scalar(DType dtype, const char* source) {
  switch (dtype) {
    case DType::f32: return Scalar::from_real(load<float>(source));
    case DType::f64: return Scalar::from_real(load<double>(source));
    case DType::f16: return Scalar::from_real(f16_to_float(load<uint16_t>(source)));
    case DType::bf16: return Scalar::from_real(bf16_to_float(load<uint16_t>(source)));
    case DType::boolean: return Scalar::from_integer(*source != 0 ? 1 : 0);
    case DType::u8: return Scalar::from_integer(load<uint8_t>(source));
    case DType::i8: return Scalar::from_integer(load<int8_t>(source));
    case DType::u16: return Scalar::from_integer(load<uint16_t>(source));
    case DType::i16: return Scalar::from_integer(load<int16_t>(source));
    case DType::u32: return Scalar::from_integer(load<uint32_t>(source));
    case DType::i32: return Scalar::from_integer(load<int32_t>(source));
    case DType::u64:
    case DType::i64: return Scalar::from_integer(load<int64_t>(source));
  }
  return {};
}

void store_scalar(DType dtype, Scalar value, char* destination) {
  switch (dtype) {
    case DType::f32: return store(static_cast<float>(value.real()), destination);
    case DType::f64: return store(value.real(), destination);
    case DType::f16: return store(float_to_f16(static_cast<float>(value.real())), destination);
    case DType::bf16: return store(float_to_bf16(static_cast<float>(value.real())), destination);
    case DType::boolean:
    case DType::u8:
    case DType::i8: return store(static_cast<uint8_t>(value.integer()), destination);
    case DType::u16:
    case DType::i16: return store(static_cast<uint16_t>(value.integer()), destination);
    case DType::u32:
    case DType::i32: return store(static_cast<uint32_t>(value.integer()), destination);
    case DType::u64:
    case DType::i64: return store(value.integer(), destination);
  }
}

int64_t Array::size() const {
  if (std::ranges::count(shape, 0) > 0) return 0;  // however large the other axes are
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

Scalar Array::at(int64_t position) const { return load_scalar(dtype, bytes.view.data() + position * size_of(dtype)); }

Array Array::from_scalars(DType dtype, std::vector<int64_t> shape, std::span<const Scalar> values) {
  const size_t width = size_of(dtype);
  std::string bytes(values.size() * width, '\0');
  for (size_t i = 0; i < values.size(); ++i) store_scalar(dtype, values[i], &bytes[i * width]);
  return {dtype, std::move(shape), Bytes::own(std::move(bytes))};
}

}  // namespace preheat
