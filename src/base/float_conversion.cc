#include "base/float_conversion.h"

#include <cstring>

#include "base/dtype.h"

namespace preheat {
namespace {

template <typename T>
T unaligned(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

double read_float(const char* bytes, DType dtype) {
  if (dtype == DType::f16) return f16_to_float(unaligned<uint16_t>(bytes));
  if (dtype == DType::bf16) return bf16_to_float(unaligned<uint16_t>(bytes));
  return dtype == DType::f32 ? unaligned<float>(bytes) : unaligned<double>(bytes);
}

void write_float(double value, DType dtype, char* bytes) {
  const auto store = [&](auto element) { std::memcpy(bytes, &element, sizeof(element)); };
  if (dtype == DType::f64) return store(value);
  const auto single = static_cast<float>(value);
  if (dtype == DType::f32) return store(single);
  store(dtype == DType::f16 ? float_to_f16(single) : float_to_bf16(single));
}

}  // namespace

std::string convert_floats(std::string_view elements, DType from, DType to) {
  const size_t from_width = size_of(from);
  const size_t to_width = size_of(to);
  const size_t count = elements.size() / from_width;
  std::string converted(count * to_width, '\0');
  for (size_t i = 0; i < count; ++i)
    write_float(read_float(&elements[i * from_width], from), to, &converted[i * to_width]);
  return converted;
}

}  // namespace preheat
