#pragma once

#include <vector>

#include "ir/graph.h"

namespace preheat {

// What a model calls the values of its outermost graph. Passes do not keep this up.
struct Names {
  std::vector<Port> tensors;  // inputs, initializers and results
  std::vector<Port> nodes;    // each with its first result
};

}  // namespace preheat
