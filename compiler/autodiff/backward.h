// Reverse-mode differentiation, of a graph for one device or of the one that all ranks run.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace preheat::autodiff {

struct Options {
  std::span<const std::string> operators;  // of each origin, for messages
  // For each node, its part of a pipeline, or -1 for one that is made wherever it is needed. None for one part.
  std::vector<int> parts;
  // For each node, the segment with which it is computed again, or -1. None where nothing is.
  std::vector<int> segments;
  int micro_axis = -1;  // the mesh axis of the micro-batches, over which nothing is summed here
};

// Appends the backward pass of `loss`, which has one element, and the terms of each trainable weight's gradient, as
// Node::trained describes them. Returns the part that each new node is the backward pass of.
std::vector<int> add_backward_pass(Graph& graph, NodeId loss, Options options);

}  // namespace preheat::autodiff
