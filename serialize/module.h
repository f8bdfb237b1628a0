#pragma once

#include <cstdint>
#include <string_view>

#include "program.pb.h"

namespace preheat {

// What the length of the PTX takes in a CUDA module.
inline constexpr uint64_t kPtxLengthBytes = 8;

// The two forms of a CUDA kernel in its program's code.
struct CudaModule {
  std::string_view cubin;
  std::string_view ptx;  // with its closing NUL
};

inline CudaModule module_of(const pb::Kernel& kernel, std::string_view code) {
  const std::string_view module = code.substr(kernel.module_offset(), kernel.module_bytes());
  return {module.substr(0, kernel.cubin_bytes()), module.substr(kernel.cubin_bytes() + kPtxLengthBytes)};
}

}  // namespace preheat
