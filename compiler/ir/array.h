#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"

namespace preheat {

// One element. Which accessor is meant follows from the dtype beside it: real() for floats, integer() for the rest.
class Scalar {
 public:
  Scalar() = default;  // zero in every dtype
  static Scalar from_real(double value) { return Scalar(std::bit_cast<int64_t>(value)); }
  static Scalar from_integer(int64_t value) { return Scalar(value); }
  // `value` as a cast to `dtype` would give it.
  static Scalar of(DType dtype, double value);
  // The ends of the dtype's range, which for floats are the infinities.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);

  double real() const { return std::bit_cast<double>(bits_); }
  int64_t integer() const { return bits_; }

  // By bits: a NaN equals itself, and 0 differs from -0.
  auto operator<=>(const Scalar&) const = default;

 private:
  explicit Scalar(int64_t bits) : bits_(bits) {}
  int64_t bits_ = 0;
};

// A dense, row-major tensor of known values. Its bytes need not be aligned.
struct Array {
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
  Bytes bytes;

  int64_t size() const;
  Scalar at(int64_t position) const;
  static Array from_scalars(DType dtype, std::vector<int64_t> shape, std::span<const Scalar> values);
};

Scalar load_scalar(DType dtype, const char* source);
void store_scalar(DType dtype, Scalar value, char* destination);

}  // namespace preheat
