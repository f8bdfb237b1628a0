#pragma once

#include <span>
#include <stop_token>
#include <vector>

#include "base/bytes.h"
#include "cuda/gpu_context.h"

namespace preheat {

struct DeviceWeights {
  Owned<CUdeviceptr> memory;
  std::vector<CUdeviceptr> packs;
};

// Brings the packs' pages into memory, until it is done or asked to stop.
void prefault(const std::stop_token& stop, std::span<const Bytes> packs);

// Returns once the packs are on the GPU.
DeviceWeights upload_weights(const GpuContext& context, std::span<const Bytes> packs);

}  // namespace preheat
