// Runs the host kernels of a CUDA program, one segment at a time.
#pragma once

#include <memory>

#include "cpu/working_memory.h"
#include "cuda/cuda_executor.h"
#include "cuda/launcher.h"
#include "cuda/staging.h"

namespace preheat {

class SegmentRunner {
 public:
  // `addresses` are those of the plan's buffers on the GPU, and `inputs` has each run's inputs.
  SegmentRunner(const ResidentProgram& resident, std::span<const CUdeviceptr> addresses, const Staging& inputs,
                CUstream stream, int threads);

  std::unique_ptr<Launcher> make_launcher(const pb::Segment& segment);

 private:
  class SegmentLauncher;

  const ResidentProgram resident_;
  const std::span<const CUdeviceptr> addresses_;
  const Staging& inputs_;
  const CUstream stream_;
  CpuLauncher launcher_;
  const WorkingMemory scratch_;
  std::vector<void*> host_addresses_;
};

}  // namespace preheat
