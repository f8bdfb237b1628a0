#pragma once

#include <bit>

#include "fault.h"
#include "machine/grid.h"

namespace gpusim {

inline std::array<uint32_t, 3> unflatten(uint64_t position, const std::array<uint32_t, 3>& size) {
  return {static_cast<uint32_t>(position % size[0]), static_cast<uint32_t>(position / size[0] % size[1]),
          static_cast<uint32_t>(position / size[0] / size[1])};
}

inline void for_each_lane(Mask mask, auto f) {
  for (; mask; mask &= mask - 1) f(std::countr_zero(mask));
}

// The block that is running.
struct Block {
  const Code& code;
  const Grid& grid;
  DeviceMemory& memory;
  Traffic* traffic;
  std::vector<uint8_t> static_shared, dynamic_shared;
  std::array<uint32_t, 3> index{};
  Allocation* recent = nullptr;
};

// Its lanes run in step. Where they branch apart, those that are furthest behind in the code run first, which brings
// them together again.
class Warp {
 public:
  Warp(Block& block, uint32_t first_thread, uint32_t threads);

  // Begins the block that Block::index names.
  void start();
  void run_to_barrier();
  bool has_exited() const { return alive_ == 0; }

 private:
  struct Path {
    uint32_t position;
    Mask lanes;
    bool waits = false;  // for lanes on other paths
  };
  struct PendingCopy {
    uint8_t* to;
    const uint8_t* from;
    uint8_t bytes, read_bytes;
    uint32_t group;
  };
  struct alignas(64) CacheLine {
    uint8_t bytes[64];
  };
  using Places = std::array<uint8_t*, kLanes>;

  template <typename T = uint32_t>
  T* lanes(Reg reg) {
    return reinterpret_cast<T*>(reinterpret_cast<uint8_t*>(frame_.data()) + reg);
  }

  // warp.cc
  Path next_path();
  bool follow(Path path);
  Mask true_lanes(Reg predicate);
  void compute_carefully(const Op& op, Mask mask);
  bool has_company(const Op& op, Mask mask);
  [[noreturn]] void fault(CUresult code, const Op& op, int lane, const std::string& what) const;

  // access.cc
  void locate(const Op& op, Mask mask, uint32_t bytes, bool writes, Places& places);
  uint8_t* locate_one(const Op& op, int lane, Space space, uint64_t address, uint32_t bytes, bool writes);
  uint8_t* locate_global(uint64_t address, uint32_t bytes, bool writes);
  uint8_t* locate_shared(uint32_t address, uint32_t bytes);
  [[noreturn]] void bad_access(const Op& op, int lane, Space space, uint64_t address, uint32_t bytes, bool writes);
  void load_or_store(const Op& op, Mask mask);
  void copy_async(const Op& op, Mask mask);
  void wait_copies(const Op& op, Mask mask);

  // collective.cc
  void collective(const Op& op, Mask mask);
  void shuffle(const Op& op, Mask mask);
  void load_matrix(const Op& op);
  template <Variant kType>
  void mma(const Op& op);

  Block& block_;
  uint32_t first_thread_;
  Mask present_, alive_ = 0;
  std::vector<CacheLine> frame_;
  std::vector<uint8_t> local_;
  std::vector<Path> paths_;
  std::array<std::vector<PendingCopy>, kLanes> copies_;
  std::array<uint32_t, kLanes> committed_groups_{};
};

}  // namespace gpusim
