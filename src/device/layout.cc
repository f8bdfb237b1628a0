#include "device/layout.h"

#include <algorithm>

#include "base/error.h"
#include "serialize/format.h"

namespace preheat {

Layout::Layout(const pb::Program& program, uint64_t alignment)
    : inputs_(program.inputs_size()),
      outputs_(program.outputs_size()),
      bytes_(round_up(program.plan().arena_bytes(), alignment)) {
  for (const pb::Buffer& buffer : program.plan().buffers()) {
    if (buffer.kind() != pb::Buffer::INPUT && buffer.kind() != pb::Buffer::OUTPUT) continue;
    Slot& slot = (buffer.kind() == pb::Buffer::INPUT ? inputs_ : outputs_)[buffer.index()];
    slot.capacity = std::max(slot.capacity, buffer.max_bytes());
  }
  const auto append = [&](Slot& slot) {
    slot.offset = bytes_;
    bytes_ += round_up(slot.capacity, alignment);
    if (bytes_ > kMostBytes) {
      fail(ErrorKind::failed, "the program needs more than {} TiB of memory; build it with smaller --dim ranges",
           kMostBytes >> 40);
    }
  };
  std::ranges::for_each(outputs_, append);
  inputs_offset_ = bytes_;
  std::ranges::for_each(inputs_, append);
}

uint64_t Layout::offset_of(const pb::Buffer& buffer) const {
  if (buffer.kind() == pb::Buffer::INPUT) return inputs_[buffer.index()].offset;
  if (buffer.kind() == pb::Buffer::OUTPUT) return outputs_[buffer.index()].offset;
  return buffer.offset();
}

}  // namespace preheat
