#include "device/layout.h"

#include <algorithm>

#include "base/error.h"
#include "serialize/format.h"

namespace preheat {

Layout::Layout(const pb::Program& program, uint64_t alignment)
    : inputs_(program.inputs_size()),
      outputs_(program.outputs_size()),
      states_(std::max(program.states_size(), program.trained_size())),
      arena_bytes_(round_up(program.plan().arena_bytes(), alignment)),
      bytes_(arena_bytes_) {
  for (const pb::Buffer& buffer : program.plan().buffers()) {
    if (buffer.kind() == pb::Buffer::ARENA || buffer.kind() == pb::Buffer::WEIGHT) continue;
    Slot& slot = (buffer.kind() == pb::Buffer::INPUT    ? inputs_
                  : buffer.kind() == pb::Buffer::OUTPUT ? outputs_
                                                        : states_)[buffer.index()];
    slot.capacity = std::max(slot.capacity, buffer.max_bytes());
  }
  const auto append = [&](std::vector<Slot>& slots, uint64_t& end) {
    for (Slot& slot : slots) {
      slot.offset = end;
      end += round_up(slot.capacity, alignment);
      if (end <= kMostBytes) continue;
      fail(ErrorKind::failed, "the program needs more than {} TiB of memory; build it with smaller --dim ranges",
           kMostBytes >> 40);
    }
  };
  append(outputs_, bytes_);
  inputs_offset_ = bytes_;
  append(inputs_, bytes_);
  append(states_, state_bytes_);
}

uint64_t Layout::offset_of(const pb::Buffer& buffer) const {
  if (buffer.kind() == pb::Buffer::INPUT) return inputs_[buffer.index()].offset;
  if (buffer.kind() == pb::Buffer::OUTPUT) return outputs_[buffer.index()].offset;
  if (buffer.kind() == pb::Buffer::STATE) return states_[buffer.index()].offset;
  return buffer.offset();
}

std::vector<int> buffers_of_kind(const pb::Plan& plan, pb::Buffer::Kind kind) {
  std::vector<int> indices;
  for (int i = 0; i < plan.buffers_size(); ++i) {
    if (plan.buffers(i).kind() == kind) indices.push_back(i);
  }
  return indices;
}

std::vector<bool> packs_with_initial_values(const pb::Program& program, size_t packs) {
  std::vector<bool> found(packs);
  for (const pb::Trained& tensor : program.trained()) {
    if (tensor.has_initial_buffer())
      found[program.plan().buffers(static_cast<int>(tensor.initial_buffer())).index()] = true;
  }
  return found;
}

}  // namespace preheat
