#pragma once

#include "onnx/call.h"

namespace preheat::importer {

// Input `i`, as a weight if it is a constant. Scales and zero points are small enough to enter code otherwise, and
// each new calibration would compile every kernel again.
Tensor opaque_input(Call& call, int i);

struct Quantised {
  Tensor values;
  Tensor scale;
  Tensor zero_point;

  // The values less the zero point, as i32.
  Tensor centred() const { return values.cast(DType::i32) - zero_point.cast(DType::i32); }
};

// To u8, with one scale that spans 0 and every element.
Quantised quantise_dynamically(Tensor x);

}  // namespace preheat::importer
