#pragma once

#include "parallel/partition.h"

namespace preheat::parallel {

// A tensor that changes can be stored only once, so this leaves one node for each of graph.trained. A weight that is
// read in one layout is stored so. Any other is whole on each rank, and its parts are views.
void give_trained_one_layout(Partitioned& partitioned, int micro_axis);

}  // namespace preheat::parallel
