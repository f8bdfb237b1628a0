// Bounds a value that is computed while the model runs, so that memory can be planned for a size that it decides.
#pragma once

#include "onnx/known.h"
#include "onnx/tensor.h"

namespace preheat::importer {

// Either end may be infinite.
struct ValueRange {
  double low = 0;
  double high = 0;
};

// Holds every element of `x` but NaN, for all dims and inputs. Inputs other than bools have no bounds.
ValueRange range_of(Tensor x, KnownValues& known);

}  // namespace preheat::importer
