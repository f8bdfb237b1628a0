#include "cpu/cpu_launcher.h"

#include <algorithm>

#include "base/error.h"
#include "base/target.h"
#include "cpu/usable_cpus.h"
#include "device/layout.h"
#include "serialize/exprs.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

// Whole pages keep one thread's prefetcher out of the next thread's scratch memory.
constexpr uint64_t kScratchAlignment = 4096;

uint64_t scratch_bytes_of(const pb::Program& program) {
  uint64_t bytes = 0;
  for (const pb::Kernel& kernel : program.kernels()) bytes = std::max(bytes, kernel.scratch_bytes());
  return round_up(bytes, kScratchAlignment);
}

// No more than the widest launch can use.
int choose_threads(const pb::Program& program, int requested) {
  const std::vector<Interval> ranges = bound_exprs(program);
  int64_t most_tasks = 1;
  for (const pb::Launch& launch : program.plan().launches()) {
    if (launch.grid_exprs_size() == 1) most_tasks = std::max(most_tasks, ranges[launch.grid_exprs(0)].high);
  }
  if (most_tasks == 1) return 1;
  return static_cast<int>(std::min<int64_t>(most_tasks, requested > 0 ? requested : usable_cpus()));
}

}  // namespace

CpuKernels::CpuKernels(const pb::Program& program, std::string_view code) {
  const bool is_host = !program.host_target().empty();
  const Target target = parse_target(is_host ? program.host_target() : program.target());
  if (!runs_on(target.level, host_cpu_level())) {
    fail(ErrorKind::failed, "the program is built for {0}, and this CPU is {1}; build it {2}{1}", to_string(target),
         name_of(host_cpu_level()), is_host ? "on a machine that is " : "with --target cpu:");
  }
  if (program.kernels().empty()) return;
  library_.emplace(code.substr(program.host_code_offset()));
  for (const pb::Kernel& kernel : program.kernels())
    kernels_.push_back(kernel.on_host() == is_host && has_code(kernel) ? library_->find(kernel.name()) : nullptr);
}

CpuLauncher::CpuLauncher(const pb::Program& program, const CpuKernels& kernels, int requested_threads)
    : kernels_(kernels),
      thread_scratch_bytes_(scratch_bytes_of(program)),
      threads_(choose_threads(program, requested_threads)),
      pool_(threads_) {
  for (const pb::Launch& launch : program.plan().launches()) {
    buffers_.reserve(launch.buffers_size());
    scalars_.reserve(launch.scalar_exprs_size());
  }
}

void CpuLauncher::run(const pb::Launch& launch, std::span<void* const> addresses, std::span<const int64_t> values,
                      std::byte* scratch) {
  buffers_.clear();
  scalars_.clear();
  for (const uint32_t buffer : launch.buffers()) buffers_.push_back(addresses[buffer]);
  for (const uint32_t expr : launch.scalar_exprs()) scalars_.push_back(values[expr]);
  const CpuKernel kernel = kernels_[launch.kernel()];
  pool_.run(values[launch.grid_exprs(0)], [&](int64_t begin, int64_t end, int thread) {
    kernel(buffers_.data(), scalars_.data(), begin, end, scratch + thread_scratch_bytes_ * thread);
  });
}

}  // namespace preheat
