#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace preheat {

// Runs a graph plainly, one node at a time. It folds constants, makes weights, and is the tests' oracle.

// `inputs` are in the order of graph.inputs, and give the dims their values.
std::vector<Array> interpret(const Graph& graph, std::span<const Array> inputs);

// The value of a node that depends on no input and no dim.
Array evaluate_constant(const Graph& graph, NodeId node);

// One node, from its operands' values.
Array evaluate_node(const Node& node, std::span<const Array> operands, std::span<const int64_t> dims = {});

}  // namespace preheat
