#pragma once

#include <algorithm>
#include <vector>

#include "cuda/gpu_context.h"
#include "device/layout.h"

namespace preheat {

// Pinned memory for tensors of their actual sizes. It grows as needed: pinning the upper bounds could take seconds.
class Staging {
 public:
  explicit Staging(size_t tensors) : offsets_(tensors) {}

  // Discards the contents.
  template <typename Size>
  void arrange(const GpuContext& context, const Size& bytes_of) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < offsets_.size(); ++i) {
      offsets_[i] = bytes;
      bytes += round_up(bytes_of(i), kHostAlignment);
    }
    if (bytes <= capacity_ && memory_.get() != nullptr) return;
    const uint64_t capacity = std::max(bytes, capacity_ + capacity_ / 2);
    memory_ = context.allocate_pinned(capacity);
    capacity_ = capacity;
  }

  char* at(size_t tensor) const { return static_cast<char*>(memory_.get()) + offsets_[tensor]; }

 private:
  static constexpr uint64_t kHostAlignment = 64;

  std::vector<uint64_t> offsets_;
  Owned<void*> memory_;
  uint64_t capacity_ = 0;
};

}  // namespace preheat
