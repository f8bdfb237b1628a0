// A collective's launch as the calls that a library of collectives takes, whatever the device.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "preheat/dtype.h"
#include "program.pb.h"

namespace preheat {

struct Transfer {
  pb::Collective::Kind kind = pb::Collective::ALL_REDUCE;
  pb::Collective::Reduction reduction = pb::Collective::SUM;
  DType dtype = DType::f32;
  uint64_t count = 0;  // never 0; the elements of one part, where a side has a part for each member
  int peer = 0;        // its position in the group, or the root's
  const void* operand = nullptr;
  void* result = nullptr;
};

// The ranks of one of a valid program's groups, by position.
std::vector<int> members_of(const pb::Program& program, uint32_t group);
// Its groups in an order that every rank agrees on, so that opening them one by one cannot deadlock.
std::vector<uint32_t> groups_in_order(const pb::Program& program);

// Replaces `transfers` with those of one launch, which may all be under way at once. `addresses` are those of the
// plan's buffers, and are never read through. Neighbours in a bucket of AllReduces or Broadcasts are one transfer where
// only alignment lies between them; it then covers that padding too, which holds nothing.
void list_transfers(const pb::Program& program, const pb::Launch& launch, std::span<const int64_t> values,
                    std::span<void* const> addresses, uint64_t alignment, std::vector<Transfer>& transfers);

// "the AllReduce over model", "the Recv from rank 1"
std::string describe_collective(const pb::Program& program, const pb::Launch& launch, std::span<const int64_t> values);

}  // namespace preheat
