// Ways to give buffers their offsets. Each offset is a sum of sizes, so aligned sizes give aligned offsets.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/lifetimes.h"

namespace preheat {

struct Packing {
  std::vector<uint64_t> offsets;  // one for each lifetime
  uint64_t bytes = 0;
};

// One pass of a best-fit allocator, with a region for each stream. It takes n log n on any plan.
Packing pack_by_stream(const std::vector<Lifetime>& lifetimes);

// The smallest of `known` and of the packings that a fixed number of steps can find.
Packing pack_by_search(const std::vector<Lifetime>& lifetimes, Packing known);

// The same, by a search that backtracks. It gives `known` back if that is within 1% of the lower bound, or if the plan
// has several streams or thousands of buffers.
Packing pack_by_skyline(const std::vector<Lifetime>& lifetimes, Packing known);

}  // namespace preheat
