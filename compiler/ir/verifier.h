#pragma once

#include <string_view>

#include "ir/graph.h"

namespace preheat {

// Throws, naming the node and `culprit` (the step that made the graph), unless the graph is well formed.
void verify_graph(const Graph& graph, std::string_view culprit);

}  // namespace preheat
