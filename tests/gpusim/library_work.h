// How a stand-in for one of NVIDIA's libraries puts work on a simulated stream.
#pragma once

#include <cuda.h>

#include <functional>
#include <string>

#include "machine/memory.h"

namespace gpusim {

// Host code in the place of a kernel. It waits its turn, races and is captured as a kernel is.
struct LibraryWork {
  using Locate = std::function<uint8_t*(uint64_t device_address)>;

  std::string name;
  Footprint footprint;  // in any order, and its ranges may overlap
  std::function<void(const Locate&)> run;
  // For work that waits for another process. Once its turn has come, this is asked until it agrees.
  std::function<bool(const Locate&)> can_end;
};

}  // namespace gpusim

extern "C" CUresult preheat_gpusim_enqueue(CUstream stream, const gpusim::LibraryWork& work);
