#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace preheat {

// The text form, which docs/architecture.md shows. It leaves out the values of weights: parse_graph() gives each
// weight seeded random ones.
std::string to_text(const Graph& graph);
Graph parse_graph(std::string_view text);

}  // namespace preheat
