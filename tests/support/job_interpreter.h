// Interprets a job: a thread for each rank, which waits in every collective, a send too, until all its members come.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace preheat {

// `stages` has one graph for each stage. Returns each rank's outputs. Throws on a deadlock, and where collectives that
// meet differ in kind, tag or shape.
std::vector<std::vector<Array>> interpret_job(std::span<const Graph> stages, std::span<const Array> inputs);

}  // namespace preheat
