#pragma once

#include <functional>
#include <string>

#include "base/target.h"
#include "ir/graph.h"

namespace preheat {

// Each pass returns a graph with the same inputs, outputs and meaning. None reads the values of a weight.

// Evaluates small nodes whose operands are all known.
Graph fold_constants(const Graph& graph);
// Joins each chain of views into one, so that transposes and reshapes that undo each other vanish.
Graph simplify_views(const Graph& graph);
// Exact identities only: x*1, casts that cancel, gathers at known positions, empty tensors.
Graph simplify_algebra(const Graph& graph);
// Moves scalar primitives ahead of the transposes and broadcasts that feed them.
Graph sink_views(const Graph& graph);
// Moves a constant scale and shift per channel into the weights and bias of the convolution or matmul before it.
Graph fold_batch_norm(const Graph& graph);
// Rewrites the matmuls and convolutions that a tiled product serves badly.
Graph legalize_contractions(const Graph& graph, DeviceKind device);
// Scales a product of two activations in place of its right operand, which may be a whole key-value cache.
Graph hoist_scales(const Graph& graph);
Graph merge_common_subexpressions(const Graph& graph);
// Gives each state one buffer with room for its largest shape, which a run changes in place.
Graph keep_states(const Graph& graph);

using PassObserver = std::function<void(std::string_view pass, const Graph& result)>;

// Runs the passes in order, and verifies the graph after each.
Graph optimize(Graph graph, DeviceKind device, const PassObserver& observe = {});

}  // namespace preheat
