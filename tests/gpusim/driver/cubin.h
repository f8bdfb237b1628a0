// What the real cubin says of its kernels, against which each launch is checked.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "machine/code.h"

namespace gpusim {

struct KernelInfo {
  std::vector<Parameter> parameters;
  uint32_t parameter_bytes = 0;
  uint32_t max_threads = 0;  // 0 without launch bounds
  uint32_t registers = 0;
  uint32_t static_shared_bytes = 0;
};

struct Cubin {
  uint64_t bytes = 0;
  int architecture = 0;  // 80 for sm_80
  std::map<std::string, KernelInfo> kernels;
};

// The image comes with no length. As in a real driver, its headers are trusted.
Cubin read_cubin(const char* image);

}  // namespace gpusim
