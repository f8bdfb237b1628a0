// The CUDA driver, opened at run time. Every call that Preheat makes to it goes through this table.
#pragma once

#include <cuda.h>

#include <optional>
#include <string>
#include <string_view>

// cuda.h renames some of these by macro (cuMemAlloc is cuMemAlloc_v2), and the renamed symbol is the one looked up.
// All of them are in drivers for CUDA 12.0 and later.
#define PREHEAT_DRIVER_FUNCTIONS(X)     \
  X(cuInit)                             \
  X(cuDriverGetVersion)                 \
  X(cuGetErrorName)                     \
  X(cuGetErrorString)                   \
  X(cuDeviceGetCount)                   \
  X(cuDeviceGet)                        \
  X(cuDeviceGetName)                    \
  X(cuDeviceGetAttribute)               \
  X(cuDevicePrimaryCtxRetain)           \
  X(cuDevicePrimaryCtxRelease)          \
  X(cuCtxPushCurrent)                   \
  X(cuCtxPopCurrent)                    \
  X(cuCtxSynchronize)                   \
  X(cuModuleLoadData)                   \
  X(cuModuleUnload)                     \
  X(cuModuleGetFunction)                \
  X(cuFuncSetAttribute)                 \
  X(cuMemAlloc)                         \
  X(cuMemFree)                          \
  X(cuMemHostAlloc)                     \
  X(cuMemFreeHost)                      \
  X(cuMemcpyHtoDAsync)                  \
  X(cuMemcpyDtoHAsync)                  \
  X(cuMemcpyDtoDAsync)                  \
  X(cuMemsetD8Async)                    \
  X(cuStreamCreate)                     \
  X(cuStreamDestroy)                    \
  X(cuStreamSynchronize)                \
  X(cuStreamQuery)                      \
  X(cuStreamWaitEvent)                  \
  X(cuStreamBeginCapture)               \
  X(cuStreamEndCapture)                 \
  X(cuEventCreate)                      \
  X(cuEventDestroy)                     \
  X(cuEventRecord)                      \
  X(cuEventQuery)                       \
  X(cuEventSynchronize)                 \
  X(cuLaunchKernel)                     \
  X(cuGraphCreate)                      \
  X(cuGraphDestroy)                     \
  X(cuGraphAddKernelNode)               \
  X(cuGraphAddEmptyNode)                \
  X(cuGraphAddChildGraphNode)           \
  X(cuGraphInstantiateWithFlags)        \
  X(cuGraphExecDestroy)                 \
  X(cuGraphExecKernelNodeSetParams)     \
  X(cuGraphExecChildGraphNodeSetParams) \
  X(cuGraphNodeSetEnabled)              \
  X(cuGraphUpload)                      \
  X(cuGraphLaunch)

namespace preheat {

struct Driver {
#define PREHEAT_DECLARE(name) decltype(&::name) name = nullptr;
  PREHEAT_DRIVER_FUNCTIONS(PREHEAT_DECLARE)
#undef PREHEAT_DECLARE

  // cuda.h gives cuEventElapsedTime a version that drivers before CUDA 12.8 lack.
  CUresult (*elapsed_time)(float* milliseconds, CUevent start, CUevent end) = nullptr;

  int version = 0;  // 13000 for CUDA 13.0

  // Throws unless `result` is success. `action` completes "CUDA could not ...".
  void check(CUresult result, std::string_view action) const;
};

// Opens libcuda.so.1 for the life of the process and initialises it. Gives nothing if there is no such library, if it
// is the toolkit's stub, or if it sees no device. Throws if it is there and does not work.
std::optional<Driver> open_driver();

// "CUDA 13.0" for 13000.
std::string cuda_version_text(int version);

}  // namespace preheat
