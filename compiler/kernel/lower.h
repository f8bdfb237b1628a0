#pragma once

#include "kernel/fusion.h"
#include "kernel/kernel.h"

namespace preheat {

// The kernel that computes one stored value.
Kernel lower(const Graph& graph, const Placements& placements, NodeId root);

}  // namespace preheat
