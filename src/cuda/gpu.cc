#include "cuda/gpu.h"

#include "base/error.h"
#include "cuda/driver.h"

namespace preheat {
namespace {

constexpr int kOldestSm = 80;

std::string driver_release_text(int version) {
  return version == 13000 ? " (driver 580)" : version == 12000 ? " (driver 525)" : "";
}

}  // namespace

std::optional<Gpu> find_gpu(int ordinal) {
  const std::optional<Driver> driver = open_driver();
  return driver ? find_gpu(*driver, ordinal) : std::nullopt;
}

std::optional<Gpu> find_gpu(const Driver& driver, int ordinal) {
  int count = 0;
  driver.check(driver.cuDeviceGetCount(&count), "count the GPUs");
  if (count == 0) return std::nullopt;
  if (ordinal < 0 || ordinal >= count) {
    fail(ErrorKind::invalid, "there is no GPU {}; choose a device from 0 to {}", ordinal, count - 1);
  }
  Gpu gpu = {.driver_version = driver.version};
  driver.check(driver.cuDeviceGet(&gpu.device, ordinal), "open the GPU");
  char name[256] = {};
  driver.check(driver.cuDeviceGetName(name, sizeof(name) - 1, gpu.device), "describe the GPU");
  gpu.name = name;
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver.check(driver.cuDeviceGetAttribute(&value, which, gpu.device), "describe the GPU");
    return value;
  };
  gpu.sm = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (gpu.sm < kOldestSm) {
    fail(ErrorKind::failed, "the GPU ({}) is sm_{}, and Preheat needs sm_{} or newer; use --target cpu", gpu.name,
         gpu.sm, kOldestSm);
  }
  gpu.shared_bytes_limit = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  return gpu;
}

void require_runnable(const Gpu& gpu, int code_sm, int min_driver_version) {
  if (code_sm > gpu.sm) {
    fail(ErrorKind::failed,
         "the program is built for sm_{0}, and the GPU ({1}) is sm_{2}; build it with --target cuda:sm_{2}", code_sm,
         gpu.name, gpu.sm);
  }
  if (gpu.driver_version < min_driver_version) {
    fail(ErrorKind::failed,
         "the NVIDIA driver supports {}, and the program needs {}{} or newer; update the driver, or build with an "
         "older CUDA Toolkit",
         cuda_version_text(gpu.driver_version), cuda_version_text(min_driver_version),
         driver_release_text(min_driver_version));
  }
}

}  // namespace preheat
