// What the simulator exports beside the driver API. A real driver lacks it, so look it up with dlsym.
#pragma once

#include <cstdint>

// How often this process has made a driver call, named without its version suffix ("cuMemAlloc"), or one of the totals
// "bytes_uploaded", "bytes_downloaded" and "kernels_run".
extern "C" uint64_t preheat_gpusim_count(const char* name);
