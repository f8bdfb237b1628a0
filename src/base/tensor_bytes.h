#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "preheat/dtype.h"

namespace preheat {

// The size of a dense tensor. Gives nothing if an axis is negative or the size does not fit in 63 bits.
inline std::optional<uint64_t> tensor_bytes(DType dtype, std::span<const int64_t> shape) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) return std::nullopt;
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  auto bytes = static_cast<int64_t>(size_of(dtype));
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

}  // namespace preheat
