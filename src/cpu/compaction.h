#pragma once

#include <span>
#include <vector>

#include "device/layout.h"

namespace preheat {

// Moves the arena's buffers and the outputs together for the sizes of one run, so that small dims touch little memory.
// A buffer that lies wholly below another in the plan stays below it, so those that must not overlap still do not.
// A bucket's buffers stay together.
class Compaction {
 public:
  Compaction(const pb::Program& program, const Layout& layout, bool moves_outputs);

  // Sets the addresses of those buffers, without allocating. None ends further from `block` than in the plan.
  void place(std::span<const int64_t> values, std::byte* block, std::span<void*> addresses);

 private:
  struct Item {
    int buffer = 0;
    uint64_t start = 0;  // in the plan
    uint64_t most_bytes = 0;
    int bytes_expr = -1;  // if its size is known when a run starts
    uint64_t new_end = 0;
    std::vector<Item> followers;  // in its bucket
    uint64_t end = 0;             // in the plan, with those
  };

  std::vector<Item> items_;     // by start
  std::vector<size_t> by_end_;  // positions in items_
};

}  // namespace preheat
