#include <algorithm>
#include <map>
#include <set>

#include "plan/packing.h"

namespace preheat {
namespace {

// The buffers that one stream writes. Their writers are in one order, so lifetimes are plain intervals here.
class Region {
 public:
  uint64_t place(const Lifetime& lifetime) {
    while (!live_.empty() && live_.begin()->first <= lifetime.written) {
      release(live_.begin()->second);
      live_.erase(live_.begin());
    }
    const uint64_t offset = allocate(lifetime.bytes);
    live_.emplace(lifetime.free_from[lifetime.stream], Block{offset, lifetime.bytes});
    return offset;
  }

  uint64_t bytes() const { return peak_; }

 private:
  struct Block {
    uint64_t offset;
    uint64_t bytes;
  };

  uint64_t allocate(uint64_t bytes) {
    const auto best = holes_by_size_.lower_bound({bytes, 0});
    if (best == holes_by_size_.end()) {
      top_ += bytes;
      peak_ = std::max(peak_, top_);
      return top_ - bytes;
    }
    const Block hole = take_hole(holes_.find(best->second));
    if (hole.bytes > bytes) add_hole({hole.offset + bytes, hole.bytes - bytes});
    return hole.offset;
  }

  void release(Block block) {
    if (const auto above = holes_.find(block.offset + block.bytes); above != holes_.end()) {
      block.bytes += take_hole(above).bytes;
    }
    if (auto below = holes_.lower_bound(block.offset); below != holes_.begin()) {
      --below;
      if (below->first + below->second == block.offset) {
        const Block hole = take_hole(below);
        block = {hole.offset, hole.bytes + block.bytes};
      }
    }
    if (block.offset + block.bytes == top_) {
      top_ = block.offset;
    } else {
      add_hole(block);
    }
  }

  void add_hole(Block hole) {
    holes_.emplace(hole.offset, hole.bytes);
    holes_by_size_.emplace(hole.bytes, hole.offset);
  }

  Block take_hole(std::map<uint64_t, uint64_t>::iterator position) {
    const Block hole = {position->first, position->second};
    holes_.erase(position);
    holes_by_size_.erase({hole.bytes, hole.offset});
    return hole;
  }

  std::multimap<int, Block> live_;      // by the time from which each is free
  std::map<uint64_t, uint64_t> holes_;  // offset to size, all below top_
  std::set<std::pair<uint64_t, uint64_t>> holes_by_size_;
  uint64_t top_ = 0;
  uint64_t peak_ = 0;
};

}  // namespace

Packing pack_by_stream(const std::vector<Lifetime>& lifetimes) {
  Packing packing;
  std::map<int, Region> regions;
  for (const Lifetime& lifetime : lifetimes) packing.offsets.push_back(regions[lifetime.stream].place(lifetime));

  std::map<int, uint64_t> bases;
  for (const auto& [stream, region] : regions) {
    bases[stream] = packing.bytes;
    packing.bytes += region.bytes();
  }
  for (size_t i = 0; i < lifetimes.size(); ++i) packing.offsets[i] += bases[lifetimes[i].stream];
  return packing;
}

}  // namespace preheat
