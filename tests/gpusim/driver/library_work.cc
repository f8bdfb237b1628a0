#include <algorithm>

#include "driver/state.h"

namespace gpusim {
namespace {

std::vector<Range> sorted_and_disjoint(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::begin);
  std::vector<Range> joined;
  for (const Range& range : ranges) {
    if (joined.empty() || joined.back().end < range.begin) joined.push_back(range);
    joined.back().end = std::max(joined.back().end, range.end);
  }
  return joined;
}

void require_allocated(DeviceMemory& memory, const std::string& name, const std::vector<Range>& ranges) {
  for (const Range& range : ranges) {
    if (memory.find(range.begin, range.end - range.begin)) continue;
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "{} touches {} bytes at {}", name, range.end - range.begin,
         memory.describe(range.begin));
  }
}

}  // namespace

void submit_library_work(const LibraryWork& work, Past& order) {
  Context& context = current_context();
  context.scheduler.submit(work.name, order, [work, &memory = context.memory]() -> std::optional<Footprint> {
    Footprint footprint{sorted_and_disjoint(work.footprint.reads), sorted_and_disjoint(work.footprint.writes)};
    require_allocated(memory, work.name, footprint.reads);
    require_allocated(memory, work.name, footprint.writes);
    if (const auto both = first_overlap(footprint.reads, footprint.writes)) {
      fail(CUDA_ERROR_LAUNCH_FAILED, "{} writes what it reads, at {}", work.name, memory.describe(both->begin));
    }
    const auto locate = [&](uint64_t address) {
      const Allocation& allocation = *memory.find(address, 1);
      return allocation.data.get() + (address - allocation.base);
    };
    if (work.can_end && !work.can_end(locate)) return std::nullopt;
    work.run(locate);
    ++driver().counts["library_kernels_run"];
    return footprint;
  });
}

}  // namespace gpusim
