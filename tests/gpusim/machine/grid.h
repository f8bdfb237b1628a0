#pragma once

#include "machine/code.h"
#include "machine/memory.h"
#include "machine/traffic.h"

namespace gpusim {

// SplitMix64, so that a seed means the same order with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t below(uint64_t bound) {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (z ^ z >> 31) % bound;
  }

 private:
  uint64_t state_;
};

struct Grid {
  std::array<uint32_t, 3> blocks, threads;
  uint32_t dynamic_shared_bytes = 0;
  std::vector<uint8_t> parameters;
};

// Runs the blocks one after another in a random order, and in each the warps in a random order, each alone up to the
// next barrier. Marks in `memory` what they touch, and adds to `traffic` unless it is null.
void run_grid(const Code& code, const Grid& grid, DeviceMemory& memory, Random& random, Traffic* traffic);

}  // namespace gpusim
