#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "preheat/dtype.h"

namespace preheat {

std::optional<DType> dtype_from_number(int64_t onnx_number);
std::optional<DType> dtype_from_name(std::string_view name);

bool is_float(DType dtype);
bool is_signed_integer(DType dtype);
bool is_unsigned_integer(DType dtype);
inline bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }
inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

// Narrowing rounds to nearest, ties to even.
float f16_to_float(uint16_t bits);
float bf16_to_float(uint16_t bits);
uint16_t float_to_f16(float value);
uint16_t float_to_bf16(float value);

}  // namespace preheat
