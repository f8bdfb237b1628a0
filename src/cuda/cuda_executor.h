#pragma once

#include <memory>
#include <span>

#include "cuda/gpu_context.h"
#include "device/device.h"
#include "program.pb.h"

namespace preheat {

// What a program has on the GPU, and its executors share.
struct ResidentProgram {
  const pb::Program& program;
  const GpuContext& context;
  std::span<const CUfunction> functions;  // one for each kernel
  std::span<const CUdeviceptr> weight_packs;
};

std::unique_ptr<Executor> make_cuda_executor(const ResidentProgram& resident, bool use_graph);

}  // namespace preheat
