#pragma once

#include <map>

#include "parallel/propagation.h"

namespace preheat::parallel {

struct Partitioned {
  Graph graph;                                         // with its dead code
  std::map<int64_t, NodeId> marks;                     // the rank's part of each marked tensor, by the mark's tag
  std::map<int, std::vector<Layout>> trained_layouts;  // in which each is read
};

// The one graph that every rank runs: each node's part, and the moves between them. Inputs and outputs stay whole.
// With `keeps_appends`, what is appended to a state is gathered, so that the state still grows in place.
Partitioned partition(const Propagation& propagation, bool keeps_appends);

}  // namespace preheat::parallel
