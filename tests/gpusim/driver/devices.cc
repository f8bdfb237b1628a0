// Initialisation, devices and contexts.
#include <cstdio>

#include "driver/state.h"

using namespace gpusim;

namespace {

const DeviceModel& model_of(CUdevice device) {
  if (device < 0 || device >= driver().settings->devices)
    fail(CUDA_ERROR_INVALID_DEVICE, "there is no device {}", device);
  return driver().settings->model;
}

int attribute_of(const DeviceModel& model, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return model.capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return model.capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return model.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return kLanes;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return kMaxBlockThreads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return kMaxBlockDepth;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return kMaxGridWidth;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return kMaxGridHeight;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return kRegistersPerBlock;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return kDefaultSharedBytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return model.max_shared_bytes;
    default: fail(CUDA_ERROR_INVALID_VALUE, "the simulator does not know device attribute {}", int{attribute});
  }
}

void check_context(CUcontext handle) {
  for (const auto& [device, context] : driver().contexts) {
    if (context->handle == handle) return;
  }
  fail(CUDA_ERROR_INVALID_CONTEXT, "the context is not a retained one");
}

}  // namespace

CUresult cuInit(unsigned flags) {
  return entry(
      [&] {
        if (flags) fail(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        if (!driver().contexts.empty()) return;
        // Read again whenever nothing is in use, so that one test program can try several devices.
        driver().settings.reset();
        const Settings settings = read_settings();
        if (settings.devices == 0) throw Fault{CUDA_ERROR_NO_DEVICE};
        driver().settings = settings;
      },
      Needs::Nothing);
}

CUresult cuDriverGetVersion(int* version) {
  return entry([&] { required(version) = read_settings().driver_version; }, Needs::Nothing);
}

CUresult cuDeviceGetCount(int* count) {
  return entry([&] { required(count) = driver().settings->devices; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return entry([&] {
    model_of(ordinal);
    required(device) = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return entry([&] {
    if (length <= 0) fail(CUDA_ERROR_INVALID_VALUE, "there is no room for the name");
    std::snprintf(&required(name), length, "Preheat GPU simulator (sm_%d)", model_of(device).capability);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return entry([&] { required(value) = attribute_of(model_of(device), attribute); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return entry([&] {
    model_of(device);
    required(bytes) = driver().settings->memory_bytes;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return entry([&] {
    model_of(device);
    CUcontext& result = required(handle);
    auto& context = driver().contexts[device];
    if (!context) {
      context = std::make_unique<Context>(device, driver().settings->seed);
      context->handle = driver().new_handle<CUcontext>();
    }
    ++context->retains;
    result = context->handle;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return entry([&] {
    const auto found = driver().contexts.find(device);
    if (found == driver().contexts.end()) fail(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (--found->second->retains > 0) return;
    std::erase_if(driver().objects, [&](const auto& item) { return item.second->context == found->second.get(); });
    driver().contexts.erase(found);
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return entry([&] {
    check_context(handle);
    context_stack().push_back(handle);
  });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return entry([&] {
    if (context_stack().empty()) fail(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    if (handle) *handle = context_stack().back();
    context_stack().pop_back();
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return entry([&] { required(handle) = context_stack().empty() ? nullptr : context_stack().back(); });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return entry([&] { required(device) = current_context().device; });
}

CUresult cuCtxSynchronize() {
  return entry([&] { current_context().wait_for_all(); });
}
