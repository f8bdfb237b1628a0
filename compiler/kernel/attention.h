#pragma once

#include <vector>

#include "kernel/fusion.h"
#include "kernel/kernel.h"

namespace preheat {

// Joins each product, softmax and product that follow each other into one kernel, so that no scores are stored. The
// scores may go through any epilogue: scales, masks, biases and caps. `kernels` are in order. Heads whose queries, keys
// or values can be longer than `largest_head` stay as they are.
void fuse_attention(const Graph& graph, const Placements& placements, std::vector<Kernel>& kernels,
                    int64_t largest_head);

}  // namespace preheat
