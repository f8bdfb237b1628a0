#pragma once

#include <vector>

#include "kernel/kernel.h"

namespace preheat {

// Makes one kernel of the updates of a weight and of its optimizer's moments, which then pass through memory once.
void fuse_updates(const Graph& graph, std::vector<Kernel>& kernels);

}  // namespace preheat
