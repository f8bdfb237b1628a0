// Which nodes lie between the trainable weights and the loss.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace preheat::autodiff {

// Whether a node's value changes smoothly with a trainable weight. Comparisons, rounding and integers end that.
std::vector<bool> find_active(const Graph& graph);

// `operators` has the operator of each origin. `why` completes "..., so it cannot be trained".
[[noreturn]] void refuse_node(const Graph& graph, NodeId id, std::span<const std::string> operators,
                              std::string_view why = "has no gradient");

// For each of graph.trained, whether the loss has a gradient in it. It refuses a weight that the loss depends on only
// through operators that have none, and one that it depends on through a loop.
std::vector<bool> find_reached(const Graph& graph, NodeId loss, std::span<const std::string> operators);

}  // namespace preheat::autodiff
