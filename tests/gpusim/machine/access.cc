// Memory accesses. Every one is checked for its bounds and its alignment.
#include <algorithm>
#include <cstring>

#include "machine/warp.h"

namespace gpusim {
namespace {

constexpr uint64_t kWindowMask = ~uint64_t{0} << 32;

uint8_t* within(const std::vector<uint8_t>& memory, uint32_t offset, uint32_t bytes) {
  return uint64_t{offset} + bytes <= memory.size() ? const_cast<uint8_t*>(memory.data()) + offset : nullptr;
}

template <typename T, int kCount>
void transfer(const Op& op, Mask mask, uint8_t* frame, uint8_t* const* places) {
  using Lane = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const bool loads = op.action == Action::Load;
  Lane* values[kCount];
  for (int i = 0; i < kCount; ++i) values[i] = reinterpret_cast<Lane*>(frame + (loads ? op.out[i] : op.in[1 + i]));
  if (loads) {
    for_each_lane(mask, [&](int lane) {
      const T* place = reinterpret_cast<const T*>(places[lane]);
      for (int i = 0; i < kCount; ++i) values[i][lane] = place[i];
    });
  } else {
    for_each_lane(mask, [&](int lane) {
      T* place = reinterpret_cast<T*>(places[lane]);
      for (int i = 0; i < kCount; ++i) place[i] = values[i][lane];
    });
  }
}

template <typename T>
constexpr std::array kTransfersOf = {transfer<T, 1>, transfer<T, 2>, transfer<T, 4>};
constexpr std::array kTransfers = {kTransfersOf<uint8_t>, kTransfersOf<uint16_t>, kTransfersOf<uint32_t>,
                                   kTransfersOf<uint64_t>};

}  // namespace

inline uint8_t* Warp::locate_global(uint64_t address, uint32_t bytes, bool writes) {
  Allocation* allocation = block_.recent;
  if (!allocation || !allocation->holds(address, bytes)) [[unlikely]] {
    allocation = block_.recent = block_.memory.find(address, bytes);
    if (!allocation) return nullptr;
  }
  if (block_.traffic) block_.traffic->add_global(bytes);
  const uint64_t offset = address - allocation->base;
  (writes ? allocation->writes : allocation->reads).mark(offset, bytes);
  return allocation->data.get() + offset;
}

inline uint8_t* Warp::locate_shared(uint32_t address, uint32_t bytes) {
  return address >= kDynamicSharedBase ? within(block_.dynamic_shared, address - kDynamicSharedBase, bytes)
                                       : within(block_.static_shared, address - kStaticSharedBase, bytes);
}

[[gnu::always_inline]] inline uint8_t* Warp::locate_one(const Op& op, int lane, Space space, uint64_t address,
                                                        uint32_t bytes, bool writes) {
  if (space == Space::Generic) {
    const uint64_t window = address & kWindowMask;
    space = window == kSharedWindow ? Space::Shared : window == kLocalWindow ? Space::Local : Space::Global;
  }
  uint8_t* place = nullptr;
  const uint32_t offset = address;
  if (space == Space::Global) {
    place = locate_global(address, bytes, writes);
  } else if (space == Space::Shared) {
    place = locate_shared(offset, bytes);
  } else if (space == Space::Parameter) {
    place = within(block_.grid.parameters, offset, bytes);
  } else if (uint64_t{offset} + bytes <= block_.code.local_bytes) {
    place = &local_[size_t{block_.code.local_bytes} * lane + offset];
  }
  if (!place || address & (bytes - 1)) [[unlikely]] {
    bad_access(op, lane, space, address, bytes, writes);
  }
  return place;
}

void Warp::locate(const Op& op, Mask mask, uint32_t bytes, bool writes, Places& places) {
  // A loop for each common space, so that the choice is made once.
  const auto locate_all = [&]<Space kSpace>(const auto* addresses) {
    const Space space = kSpace == Space::Generic ? op.space : kSpace;
    const int64_t offset = op.offset;
    for (Mask rest = mask; rest; rest &= rest - 1) {
      const int lane = std::countr_zero(rest);
      places[lane] = locate_one(op, lane, space, addresses[lane] + offset, bytes, writes);
    }
  };
  const auto locate_in = [&]<Space kSpace>() {
    if (op.wide) return locate_all.template operator()<kSpace>(lanes<uint64_t>(op.in[0]));
    locate_all.template operator()<kSpace>(lanes(op.in[0]));
  };
  switch (op.space) {
    case Space::Global: return locate_in.operator()<Space::Global>();
    case Space::Shared:
      locate_in.operator()<Space::Shared>();
      if (block_.traffic) block_.traffic->add_shared(places, mask, bytes);
      return;
    case Space::Parameter:
      return places.fill(locate_one(op, 0, op.space, lanes(op.in[0])[0] + op.offset, bytes, false));
    default: return locate_in.operator()<Space::Generic>();
  }
}

void Warp::bad_access(const Op& op, int lane, Space space, uint64_t address, uint32_t bytes, bool writes) {
  const uint32_t offset = address;
  std::string where;
  if (space == Space::Global) {
    where = block_.memory.describe(address);
  } else if (space != Space::Shared) {
    where = fmt::format("offset {} of {}", offset, space == Space::Local ? "local memory" : "the parameters");
  } else {
    const bool dynamic = offset >= kDynamicSharedBase;
    where =
        fmt::format("offset {} of {} bytes of {} shared memory",
                    static_cast<int32_t>(offset - (dynamic ? kDynamicSharedBase : kStaticSharedBase)),
                    (dynamic ? block_.dynamic_shared : block_.static_shared).size(), dynamic ? "dynamic" : "static");
  }
  const bool misaligned = address & (bytes - 1);
  fault(misaligned ? CUDA_ERROR_MISALIGNED_ADDRESS : CUDA_ERROR_ILLEGAL_ADDRESS, op, lane,
        fmt::format("{} {} of {} bytes at {}", misaligned ? "misaligned" : "out-of-bounds", writes ? "write" : "read",
                    bytes, where));
}

void Warp::load_or_store(const Op& op, Mask mask) {
  Places places;
  locate(op, mask, op.bytes * op.count, op.action == Action::Store, places);
  kTransfers[std::countr_zero(op.bytes)][std::countr_zero(op.count)](op, mask, lanes<uint8_t>(0), places.data());
}

// The old contents are lost at once and the new ones arrive at the wait: the worst of both ends of what may happen.
void Warp::copy_async(const Op& op, Mask mask) {
  Places places;
  locate(op, mask, op.bytes, true, places);
  for_each_lane(mask, [&](int lane) {
    const uint64_t address = lanes<uint64_t>(op.in[1])[lane];
    const uint32_t read_bytes = lanes(op.in[2])[lane];
    if (read_bytes > op.bytes) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, op, lane, "cp.async reads more than it copies");
    const uint8_t* from = read_bytes ? locate_global(address, read_bytes, false) : nullptr;
    if (read_bytes && (!from || address & (op.bytes - 1)))
      bad_access(op, lane, Space::Global, address, op.bytes, false);
    std::memset(places[lane], kPoison, op.bytes);
    copies_[lane].push_back({places[lane], from, op.bytes, static_cast<uint8_t>(read_bytes), committed_groups_[lane]});
  });
}

void Warp::wait_copies(const Op& op, Mask mask) {
  for_each_lane(mask, [&](int lane) {
    std::vector<PendingCopy>& copies = copies_[lane];
    auto copy = copies.begin();
    for (; copy != copies.end() && committed_groups_[lane] - copy->group > op.offset; ++copy) {
      std::fill(std::copy_n(copy->from, copy->read_bytes, copy->to), copy->to + copy->bytes, 0);
    }
    copies.erase(copies.begin(), copy);
  });
}

}  // namespace gpusim
