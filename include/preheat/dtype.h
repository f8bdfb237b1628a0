#pragma once

#include <cstddef>
#include <string_view>

namespace preheat {

// The values are ONNX's, and are stored in programs.
enum class DType {
  f32 = 1,
  u8 = 2,
  i8 = 3,
  u16 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  boolean = 9,  // one byte, 0 or 1
  f16 = 10,
  f64 = 11,
  u32 = 12,
  u64 = 13,
  bf16 = 16,
};

// Bytes per element.
std::size_t size_of(DType dtype);

// "f32", "i64", "bool" and so on.
std::string_view name_of(DType dtype);

}  // namespace preheat
