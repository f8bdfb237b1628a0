#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace preheat {

// Runs a graph plainly, one node at a time. It folds constants, makes weights, and is the tests' oracle.

// The place of one interpreter in a job.
struct Rank {
  int number = 0;
  // Takes the rank through a collective, and gives its result.
  std::function<Array(const Node& node, std::span<const Array> operands, std::span<const int64_t> dims)> meet;
};

// `inputs` are in the order of graph.inputs, and give the dims their values.
std::vector<Array> interpret(const Graph& graph, std::span<const Array> inputs, const Rank& rank = {});

// The value of a node that depends on no input, and on no dim but the rank's coordinates.
Array evaluate_constant(const Graph& graph, NodeId node, int rank = 0);

// The mesh axes on whose coordinates such a node depends, as bits.
uint32_t mesh_axes_behind(const Graph& graph, NodeId node);

// One node, from its operands' values.
Array evaluate_node(const Node& node, std::span<const Array> operands, std::span<const int64_t> dims = {});

}  // namespace preheat
