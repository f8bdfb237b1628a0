#pragma once

#include <cstdint>
#include <vector>

#include "program.pb.h"

namespace preheat {

inline uint64_t round_up(uint64_t bytes, uint64_t alignment) { return (bytes + alignment - 1) / alignment * alignment; }

// An executor's one block of memory: the arena, then the outputs, then the inputs, all at their upper bounds. The
// states have a block of their own.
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

  uint64_t inputs_offset() const { return inputs_offset_; }
  uint64_t bytes() const { return bytes_; }
  uint64_t state_bytes() const { return state_bytes_; }

 private:
  std::vector<Slot> inputs_;
  std::vector<Slot> outputs_;
  std::vector<Slot> states_;
  uint64_t state_bytes_ = 0;
  uint64_t inputs_offset_ = 0;
  uint64_t bytes_ = 0;
};

// The launches of a stretch: first, and one past the last.
inline std::pair<int, int> stretch_of(const pb::Plan& plan, int stretch) {
  return {stretch == 0 ? 0 : plan.steps(stretch - 1).launches(),
          stretch == plan.steps_size() ? plan.launches_size() : plan.steps(stretch).launches()};
}

}  // namespace preheat
