#pragma once

#include <vector>

#include "parallel/cuts.h"
#include "parallel/parallelize.h"

namespace preheat::parallel {

// One graph for each stage, from a partitioned graph without dead code or host steps. Where there are several stages,
// they are the first axis of its mesh. Where there are several micro-batches, they are its last axis, and their
// coordinate is its last dim: both go. `passes` has each node's, as route.h finds them.
std::vector<Stage> make_stages(const Graph& graph, const PipelineShape& shape, Parts passes);

}  // namespace preheat::parallel
