// When each arena buffer is alive, in a plan that has its streams.
#pragma once

#include <cstdint>
#include <vector>

#include "program.pb.h"

namespace preheat {

// Times are positions in the launch order.
struct Lifetime {
  int buffer = 0;
  uint64_t bytes = 0;
  int stream = 0;  // its writer's
  int written = 0;
  int last_used = 0;
  // For each stream, its first launch that every use of this buffer happens before; the launch count if none.
  std::vector<int> free_from;
};

// Of the arena buffers that are used and not empty, in the order in which they are written.
std::vector<Lifetime> find_lifetimes(const pb::Program& program);

// Makes the buffers of each run one lifetime, under the number of its first buffer.
void join_lifetimes(const pb::Plan& plan, const std::vector<std::vector<uint32_t>>& runs,
                    std::vector<Lifetime>& lifetimes);

// The peak of live bytes over the launch order. No packing is smaller.
uint64_t peak_bytes(const std::vector<Lifetime>& lifetimes);

}  // namespace preheat
