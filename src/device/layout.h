#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "program.pb.h"

namespace preheat {

inline uint64_t round_up(uint64_t bytes, uint64_t alignment) { return (bytes + alignment - 1) / alignment * alignment; }

// An executor's one block of memory: the arena, then the outputs, then the inputs, all at their upper bounds. The
// states, or the trained tensors, have a block of their own.
class Layout {
 public:
  struct Slot {
    uint64_t offset = 0;
    uint64_t capacity = 0;  // 0 for an input that no kernel reads
  };

  Layout(const pb::Program& program, uint64_t alignment);

  const Slot& input(size_t index) const { return inputs_[index]; }
  const Slot& output(size_t index) const { return outputs_[index]; }
  const Slot& state(size_t index) const { return states_[index]; }
  // Of a buffer that is not a weight, in its block.
  uint64_t offset_of(const pb::Buffer& buffer) const;

  uint64_t arena_bytes() const { return arena_bytes_; }
  uint64_t inputs_offset() const { return inputs_offset_; }
  uint64_t bytes() const { return bytes_; }
  uint64_t state_bytes() const { return state_bytes_; }

 private:
  std::vector<Slot> inputs_;
  std::vector<Slot> outputs_;
  std::vector<Slot> states_;
  uint64_t state_bytes_ = 0;
  uint64_t arena_bytes_ = 0;
  uint64_t inputs_offset_ = 0;
  uint64_t bytes_ = 0;
};

// Of a buffer that is not a weight. In a branch that is not taken, its expression may have any value.
inline uint64_t bytes_in_run(const pb::Buffer& buffer, std::span<const int64_t> values) {
  if (!buffer.has_bytes_expr()) return buffer.max_bytes();
  return std::clamp<int64_t>(values[buffer.bytes_expr()], 0, static_cast<int64_t>(buffer.max_bytes()));
}

// The indices of the plan's buffers of one kind.
std::vector<int> buffers_of_kind(const pb::Plan& plan, pb::Buffer::Kind kind);

// For each of so many packs, whether it holds the initial value of a trained tensor.
std::vector<bool> packs_with_initial_values(const pb::Program& program, size_t packs);

// The launches of a stretch: first, and one past the last.
inline std::pair<int, int> stretch_of(const pb::Plan& plan, int stretch) {
  return {stretch == 0 ? 0 : plan.steps(stretch - 1).launches(),
          stretch == plan.steps_size() ? plan.launches_size() : plan.steps(stretch).launches()};
}

}  // namespace preheat
