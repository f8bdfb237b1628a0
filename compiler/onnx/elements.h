// Single elements of tensors that decide a shape but are not known as a whole.
#pragma once

#include <vector>

#include "onnx/tensor.h"

namespace preheat::importer {

// Each element of a small tensor of fixed shape, in row-major order and with rank 0. It is computed from only the
// elements that it depends on, so it may be known where its neighbours are not.
std::vector<Tensor> separate_elements(Tensor x);

// Whether both are the same primitives applied to the same sources.
bool is_computed_alike(Tensor a, Tensor b);

// As Builder::measure, but a count that has been measured before, outside any branch, keeps its dim.
Expr measure_once(Tensor count, int64_t most);

}  // namespace preheat::importer
