#pragma once

#include <vector>

#include "kernel/fusion.h"
#include "kernel/kernel.h"

namespace preheat {

// Joins each product, softmax and product that follow each other into one kernel, so that no scores are stored. The
// scores may go through any epilogue: scales, masks, biases and caps. `kernels` are in order.
void fuse_attention(const Graph& graph, const Placements& placements, std::vector<Kernel>& kernels);

}  // namespace preheat
