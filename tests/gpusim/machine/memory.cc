#include "machine/memory.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "fault.h"

namespace gpusim {
namespace {

// An address is a tag, the allocation's serial number, and 38 bits in the middle of which the allocation starts. It is
// aligned to the 256 bytes that CUDA promises, and to no more.
constexpr uint64_t kTag = uint64_t{1} << 62;
constexpr int kSerialShift = 38;
constexpr uint64_t kStart = (uint64_t{1} << (kSerialShift - 1)) + 256;

uint64_t serial_of(uint64_t address) { return (address - kTag) >> kSerialShift; }

}  // namespace

std::optional<Range> first_overlap(const std::vector<Range>& a, const std::vector<Range>& b) {
  for (auto i = a.begin(), j = b.begin(); i != a.end() && j != b.end();) {
    const Range both{std::max(i->begin, j->begin), std::min(i->end, j->end)};
    if (both.begin < both.end) return both;
    ++(i->end < j->end ? i : j);
  }
  return std::nullopt;
}

// calloc leaves the pages that are never marked untouched.
Marks::Marks(uint64_t bytes)
    : page_count_(bytes / 64 / kPageWords + 1),
      pages_(new bool[page_count_]()),
      words_(static_cast<uint64_t*>(std::calloc(page_count_ * kPageWords, sizeof(uint64_t))), std::free) {
  if (!words_) throw std::bad_alloc();
}

void Marks::drain(uint64_t base, std::vector<Range>& ranges) {
  for (uint64_t page = 0; page < page_count_; ++page) {
    if (!std::exchange(pages_[page], false)) continue;
    for (uint64_t word = page * kPageWords; word < (page + 1) * kPageWords; ++word) {
      for (uint64_t bits = std::exchange(words_[word], 0); bits;) {
        const int first = std::countr_zero(bits), length = std::countr_one(bits >> first);
        const uint64_t begin = base + word * 64 + first;
        if (ranges.empty() || ranges.back().end != begin) ranges.push_back({begin, begin});
        ranges.back().end += length;
        bits &= bits + (uint64_t{1} << first);  // the carry clears the lowest run of ones
      }
    }
  }
}

Allocation& DeviceMemory::allocate(uint64_t bytes, uint64_t serial) {
  Allocation allocation{kTag + (serial << kSerialShift) + kStart, bytes,
                        std::make_unique_for_overwrite<uint8_t[]>(bytes), Marks(bytes), Marks(bytes)};
  std::memset(allocation.data.get(), kPoison, bytes);
  used_bytes_ += bytes;
  return allocations_.emplace(serial, std::move(allocation)).first->second;
}

void DeviceMemory::free(uint64_t base) {
  const Allocation* allocation = find(base, 1);
  if (!allocation || allocation->base != base) {
    fail(CUDA_ERROR_INVALID_VALUE, "not the start of an allocation: {}", describe(base));
  }
  used_bytes_ -= allocation->size;
  allocations_.erase(serial_of(base));
}

Allocation* DeviceMemory::find(uint64_t address, uint64_t bytes) {
  const auto found = allocations_.find(serial_of(address));
  return found != allocations_.end() && found->second.holds(address, bytes) ? &found->second : nullptr;
}

std::string DeviceMemory::describe(uint64_t address) const {
  const auto found = allocations_.find(serial_of(address));
  if (found == allocations_.end()) return fmt::format("{:#x}, in no live allocation of this device", address);
  return fmt::format("offset {} of an allocation of {} bytes", static_cast<int64_t>(address - found->second.base),
                     found->second.size);
}

Footprint DeviceMemory::take_footprint() {
  Footprint footprint;
  for (auto& [serial, allocation] : allocations_) {
    allocation.reads.drain(allocation.base, footprint.reads);
    allocation.writes.drain(allocation.base, footprint.writes);
  }
  return footprint;
}

}  // namespace gpusim
