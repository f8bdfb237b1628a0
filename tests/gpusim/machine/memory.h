// Device memory. Its addresses are not valid on the host, each allocation lies alone in a vast gap, and no address is
// used twice, so a stray or stale pointer always faults.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace gpusim {

// What memory holds until it is written: a NaN in every float type.
inline constexpr uint8_t kPoison = 0xff;

struct Range {
  uint64_t begin, end;
};

// The bytes that one launch or copy touched. Each list is sorted and disjoint.
struct Footprint {
  std::vector<Range> reads, writes;
};

std::optional<Range> first_overlap(const std::vector<Range>& a, const std::vector<Range>& b);

// A bit for each byte of an allocation.
class Marks {
 public:
  explicit Marks(uint64_t bytes);

  // For at most 16 bytes, which cross no multiple of 16.
  void mark(uint64_t offset, uint32_t bytes) {
    const uint64_t word = offset / 64;
    words_[word] |= ((uint64_t{1} << bytes) - 1) << offset % 64;
    pages_[word / kPageWords] = true;
  }

  // Appends the marked ranges and clears them.
  void drain(uint64_t base, std::vector<Range>& ranges);

 private:
  static constexpr uint64_t kPageWords = 512;
  uint64_t page_count_;
  std::unique_ptr<bool[]> pages_;  // whether a page of words has any mark
  std::unique_ptr<uint64_t[], decltype(&std::free)> words_;
};

struct Allocation {
  uint64_t base, size;
  std::unique_ptr<uint8_t[]> data;
  Marks reads, writes;

  bool holds(uint64_t address, uint64_t bytes) const {
    return address - base < size && bytes <= size - (address - base);
  }
};

class DeviceMemory {
 public:
  // `serial` must differ from that of every earlier allocation on any device.
  Allocation& allocate(uint64_t bytes, uint64_t serial);
  void free(uint64_t base);
  uint64_t used_bytes() const { return used_bytes_; }

  // The allocation that holds the whole range, or null.
  Allocation* find(uint64_t address, uint64_t bytes);

  // For messages: where the address lies in relation to an allocation.
  std::string describe(uint64_t address) const;

  // What kernels have marked since the last call.
  Footprint take_footprint();

 private:
  std::map<uint64_t, Allocation> allocations_;  // by serial
  uint64_t used_bytes_ = 0;
};

}  // namespace gpusim
