#include "cuda/driver.h"

#include <dlfcn.h>

#include "base/error.h"

// Two steps, so that cuda.h's macros rename the function first.
#define PREHEAT_TEXT(name) #name
#define PREHEAT_SYMBOL(name) PREHEAT_TEXT(name)

namespace preheat {
namespace {

constexpr int kOldestDriver = 12000;

template <typename Function>
void look_up(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (function == nullptr) {
    fail(ErrorKind::failed, "libcuda.so.1 lacks {}; install a current NVIDIA driver, or use --target cpu", symbol);
  }
}

}  // namespace

void Driver::check(CUresult result, std::string_view action) const {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS || cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    fail(ErrorKind::failed, "CUDA could not {}: error {}", action, static_cast<int>(result));
  }
  fail(ErrorKind::failed, "CUDA could not {}: {} ({})", action, meaning, name);
}

std::optional<Driver> open_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;

  // Even the oldest drivers have these, and so can be told apart from a missing one.
  Driver driver;
#define PREHEAT_LOOK_UP(name) look_up(library, PREHEAT_SYMBOL(name), driver.name);
  PREHEAT_LOOK_UP(cuInit)
  const CUresult started = driver.cuInit(0);
  if (started == CUDA_ERROR_STUB_LIBRARY || started == CUDA_ERROR_NO_DEVICE) return std::nullopt;
  PREHEAT_LOOK_UP(cuGetErrorName)
  PREHEAT_LOOK_UP(cuGetErrorString)
  PREHEAT_LOOK_UP(cuDriverGetVersion)
  driver.check(started, "start its driver (to run without it, use --target cpu)");
  driver.check(driver.cuDriverGetVersion(&driver.version), "report its version");
  if (driver.version < kOldestDriver) {
    fail(ErrorKind::failed,
         "the NVIDIA driver supports {}, and Preheat needs {} or newer; update the driver, or use --target cpu",
         cuda_version_text(driver.version), cuda_version_text(kOldestDriver));
  }
  PREHEAT_DRIVER_FUNCTIONS(PREHEAT_LOOK_UP)
#undef PREHEAT_LOOK_UP
  look_up(library, "cuEventElapsedTime", driver.elapsed_time);
  return driver;
}

std::string cuda_version_text(int version) { return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10); }

}  // namespace preheat
