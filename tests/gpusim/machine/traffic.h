#pragma once

#include <cstdint>
#include <span>

namespace gpusim {

// How well a kernel's PTX uses memory. These count accesses, and are no measure of time.
struct Traffic {
  uint64_t bank_conflicts = 0;     // passes through shared memory beyond the one that each group of lanes needs
  uint64_t global_bytes = 0;       // that lanes load, store or copy
  uint64_t wide_global_bytes = 0;  // of those, in accesses of 16 bytes

  // One warp's access of `bytes` for each lane that `mask` names.
  void add_shared(std::span<uint8_t* const> places, uint32_t mask, uint32_t bytes);
  void add_global(uint32_t bytes) {
    global_bytes += bytes;
    if (bytes == 16) wide_global_bytes += bytes;
  }
};

}  // namespace gpusim
