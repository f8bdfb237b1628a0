#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace preheat {

// What a model calls the values of its outermost graph. Passes do not keep this up.
struct Names {
  std::vector<Port> tensors;  // inputs, initializers and results
  std::vector<Port> nodes;    // each with its first result
  std::vector<Port> initializers;
  std::vector<std::string> operators;  // of each of the graph's origins

  // Of an import for training:
  NodeId step = 0;  // a weight that stands for the number of steps taken
  // What BatchNormalization reads as running moments, each with its next value. That is itself where it is not trained.
  std::map<NodeId, NodeId> statistics;
};

}  // namespace preheat
