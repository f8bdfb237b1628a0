// Cuts a graph into the parts of a pipeline.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace preheat::parallel {

// For each node the part that computes it, which is never before its operands'. A node that floats has none: it is
// made again wherever it is needed, as a view, a constant or a mask is.
using Parts = std::vector<int>;
constexpr int kFloats = -1;

// What cannot pass between stages: a value that may not have been computed, or a buffer that is yet to be changed.
std::vector<bool> find_unsendable(const Graph& graph);

// Arithmetic operations, at the dims' upper bounds, with memory traffic counted as some.
int64_t cost_of(const Graph& graph, const Node& node);

int most_parts(const Graph& graph, const std::vector<bool>& floats);
// Makes the parts' costs even, with what each sends and receives counted in.
Parts cut_by_cost(const Graph& graph, const std::vector<bool>& floats, int count);

// Each part but the last ends at one of `cuts`, and has what that needs and no earlier part has.
Parts cut_at(const Graph& graph, const std::vector<bool>& floats, const std::vector<Port>& cuts);

}  // namespace preheat::parallel
