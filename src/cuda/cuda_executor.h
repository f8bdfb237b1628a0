#pragma once

#include <memory>
#include <span>

#include "base/bytes.h"
#include "cpu/cpu_launcher.h"
#include "cuda/cublaslt.h"
#include "cuda/gpu_context.h"
#include "device/device.h"
#include "program.pb.h"

namespace preheat {

class GpuGroups;

// What a program has on the GPU, and its executors share.
struct ResidentProgram {
  const pb::Program& program;
  const GpuContext& context;
  std::span<const CUfunction> functions;  // one for each kernel
  std::span<const CUdeviceptr> weight_packs;
  const CpuKernels* host_kernels = nullptr;
  std::span<const Bytes> host_weight_packs;  // where there are host kernels
  const CublasLt* cublaslt = nullptr;        // where the program requires it
  GpuGroups* groups = nullptr;               // where it has any
};

std::unique_ptr<Executor> make_cuda_executor(const ResidentProgram& resident, const ExecutorOptions& options);

}  // namespace preheat
