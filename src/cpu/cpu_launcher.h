#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cpu/kernel_library.h"
#include "cpu/thread_pool.h"
#include "program.pb.h"

namespace preheat {

// A program's CPU kernels: all of them, or the host kernels of a CUDA program.
class CpuKernels {
 public:
  // Refuses code that this CPU cannot run.
  CpuKernels(const pb::Program& program, std::string_view code);

  CpuKernel operator[](size_t kernel) const { return kernels_[kernel]; }

 private:
  std::optional<KernelLibrary> library_;
  std::vector<CpuKernel> kernels_;
};

// Runs one launch at a time on its threads, without allocating.
class CpuLauncher {
 public:
  CpuLauncher(const pb::Program& program, const CpuKernels& kernels, int requested_threads);

  // The memory that run() needs, aligned to a page.
  uint64_t scratch_bytes() const { return thread_scratch_bytes_ * threads_; }
  // `addresses` are those of the plan's buffers.
  void run(const pb::Launch& launch, std::span<void* const> addresses, std::span<const int64_t> values,
           std::byte* scratch);

 private:
  const CpuKernels& kernels_;
  const uint64_t thread_scratch_bytes_;
  const int threads_;
  std::vector<void*> buffers_;  // the arguments of the launch in progress
  std::vector<int64_t> scalars_;
  ThreadPool pool_;
};

}  // namespace preheat
