#include "machine/grid.h"

#include <algorithm>
#include <cfenv>
#include <numeric>

#include "machine/warp.h"

namespace gpusim {
namespace {

// The calling program may round otherwise, or flush subnormals.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

void run_block(std::vector<Warp>& warps, Random& random) {
  std::vector<Warp*> running;
  for (Warp& warp : warps) {
    warp.start();
    running.push_back(&warp);
  }
  while (!running.empty()) {
    for (size_t i = running.size(); i > 1; --i) std::swap(running[i - 1], running[random.below(i)]);
    for (Warp* warp : running) warp->run_to_barrier();
    std::erase_if(running, [](const Warp* warp) { return warp->has_exited(); });
  }
}

}  // namespace

void run_grid(const Code& code, const Grid& grid, DeviceMemory& memory, Random& random, Traffic* traffic) {
  const DefaultFloatEnvironment environment;
  Block block{code,
              grid,
              memory,
              traffic,
              std::vector<uint8_t>(code.static_shared_bytes),
              std::vector<uint8_t>(grid.dynamic_shared_bytes)};
  std::vector<Warp> warps;
  const uint32_t threads = grid.threads[0] * grid.threads[1] * grid.threads[2];
  for (uint32_t first = 0; first < threads; first += kLanes) {
    warps.emplace_back(block, first, std::min<uint32_t>(kLanes, threads - first));
  }

  // Steps of a size that is coprime to the count visit every block once, with no table.
  const uint64_t count = uint64_t{grid.blocks[0]} * grid.blocks[1] * grid.blocks[2];
  uint64_t position = random.below(count), step = random.below(count);
  while (std::gcd(step, count) != 1) ++step;
  for (uint64_t done = 0; done < count; ++done, position = (position + step) % count) {
    block.index = unflatten(position, grid.blocks);
    std::ranges::fill(block.static_shared, kPoison);
    std::ranges::fill(block.dynamic_shared, kPoison);
    run_block(warps, random);
  }
}

}  // namespace gpusim
