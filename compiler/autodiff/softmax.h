// A softmax is five primitives, whose gradient is far shorter, and keeps less, when they are taken as one.
#pragma once

#include <optional>

#include "autodiff/rules.h"

namespace preheat::autodiff {

struct Softmax {
  NodeId scores = 0;
  std::vector<int> axes;
};

// If that node is the result of one.
std::optional<Softmax> match_softmax(const Graph& graph, NodeId id);

void pull_back_softmax(Pullback& pull, const Softmax& softmax);

}  // namespace preheat::autodiff
