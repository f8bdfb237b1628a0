#pragma once

#include <span>
#include <vector>

#include "kernel/kernel.h"

namespace preheat {

// Which of a CUDA program's kernels, given in order, run on the CPU: those that have no other form, and the light ones
// that lie between two such, which would otherwise cost two more crossings.
std::vector<bool> find_host_kernels(const Graph& graph, std::span<const Kernel> kernels);

}  // namespace preheat
