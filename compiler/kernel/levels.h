#pragma once

#include <vector>

#include "kernel/fusion.h"
#include "kernel/kernel.h"

namespace preheat {

// Lets each matmul whose right operand is dequantised weights read their levels instead, so that they stay small.
// `kernels` are in order.
void keep_weights_quantised(const Graph& graph, const Placements& placements, std::vector<Kernel>& kernels);

}  // namespace preheat
