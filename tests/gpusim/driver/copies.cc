// Allocation, copies and fills.
#include <cstring>

#include "driver/state.h"

using namespace gpusim;

namespace {

uint8_t* device_bytes(Context& context, uint64_t address, uint64_t bytes) {
  Allocation* allocation = context.memory.find(address, bytes);
  if (!allocation)
    fail(CUDA_ERROR_INVALID_VALUE, "no room for {} bytes at {}", bytes, context.memory.describe(address));
  return allocation->data.get() + (address - allocation->base);
}

bool is_pinned(const Context& context, const void* pointer, uint64_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  auto after = context.pinned.upper_bound(address);
  if (after == context.pinned.begin()) return false;
  const auto& [base, memory] = *--after;
  if (address - base >= memory.size()) return false;
  if (bytes > memory.size() - (address - base)) fail(CUDA_ERROR_INVALID_VALUE, "the copy runs past its pinned buffer");
  return true;
}

std::vector<Range> range(uint64_t address, uint64_t bytes) { return {{address, address + bytes}}; }
std::vector<Range> range(const void* pointer, uint64_t bytes) {
  return range(reinterpret_cast<uintptr_t>(pointer), bytes);
}

// Pageable memory is read during the call, and pinned memory only when the copy runs. Either arrives late.
void upload(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  Context& context = current_context();
  Past& order = context.order_of(stream);
  if (bytes == 0) return;
  uint8_t* target = device_bytes(context, to, bytes);
  const uint8_t* source = &required(static_cast<const uint8_t*>(from));
  driver().counts["bytes_uploaded"] += bytes;
  std::vector<uint8_t> staged;
  if (!is_pinned(context, from, bytes)) staged.assign(source, source + bytes);
  context.scheduler.submit("a copy to the device", order, [=, staged = std::move(staged)] {
    std::memcpy(target, staged.empty() ? source : staged.data(), bytes);
    return Footprint{staged.empty() ? range(from, bytes) : std::vector<Range>{}, range(to, bytes)};
  });
}

void download(void* to, CUdeviceptr from, size_t bytes, CUstream stream, bool waits) {
  Context& context = current_context();
  Past& order = context.order_of(stream);
  if (bytes == 0) return;
  const uint8_t* source = device_bytes(context, from, bytes);
  uint8_t* target = &required(static_cast<uint8_t*>(to));
  const bool pinned = is_pinned(context, to, bytes);
  driver().counts["bytes_downloaded"] += bytes;
  context.scheduler.submit("a copy to the host", order, [=] {
    std::memcpy(target, source, bytes);
    return Footprint{range(from, bytes), range(to, bytes)};
  });
  if (waits || !pinned) context.wait(order);
}

template <typename T>
void fill(CUdeviceptr to, T value, size_t count, CUstream stream) {
  Context& context = current_context();
  Past& order = context.order_of(stream);
  if (count == 0) return;
  if (to % sizeof(T) || count > SIZE_MAX / sizeof(T))
    fail(CUDA_ERROR_INVALID_VALUE, "the fill is misaligned or too long");
  T* target = reinterpret_cast<T*>(device_bytes(context, to, count * sizeof(T)));
  context.scheduler.submit("a fill", order, [=] {
    std::fill_n(target, count, value);
    return Footprint{.writes = range(to, count * sizeof(T))};
  });
}

void allocate_pinned(void** pointer, size_t bytes) {
  Context& context = current_context();
  if (bytes == 0) fail(CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
  if (bytes > driver().settings->memory_bytes) fail(CUDA_ERROR_OUT_OF_MEMORY, "cannot pin {} bytes", bytes);
  std::vector<uint8_t> memory(bytes, kPoison);
  required(pointer) = memory.data();
  context.pinned[reinterpret_cast<uintptr_t>(*pointer)] = std::move(memory);
}

uint64_t free_bytes() {
  const uint64_t total = driver().settings->memory_bytes;
  return total - std::min(total, current_context().memory.used_bytes());
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return entry([&] {
    if (bytes > free_bytes())
      fail(CUDA_ERROR_OUT_OF_MEMORY, "{} bytes are wanted and {} are free", bytes, free_bytes());
    if (bytes == 0) fail(CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
    CUdeviceptr& result = required(address);
    result = current_context().memory.allocate(bytes, ++driver().serial).base;
  });
}

// Freeing waits for the device, as it does in a real driver.
CUresult cuMemFree(CUdeviceptr address) {
  return entry([&] {
    current_context().wait_for_all();
    if (address) current_context().memory.free(address);
  });
}

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  return entry([&] {
    required(available) = free_bytes();
    required(total) = driver().settings->memory_bytes;
  });
}

CUresult cuMemAllocHost(void** pointer, size_t bytes) {
  return entry([&] { allocate_pinned(pointer, bytes); });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return entry([&] {
    if (flags & CU_MEMHOSTALLOC_DEVICEMAP) fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator's kernels see no host memory");
    allocate_pinned(pointer, bytes);
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return entry([&] {
    current_context().wait_for_all();
    if (pointer && !current_context().pinned.erase(reinterpret_cast<uintptr_t>(pointer))) {
      fail(CUDA_ERROR_INVALID_VALUE, "not the start of a pinned buffer");
    }
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return entry([&] { upload(to, from, bytes, stream); });
}

// From pageable memory, even this form returns before the data has arrived.
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return entry([&] {
    Context& context = current_context();
    context.wait(context.order_of(nullptr));
    upload(to, from, bytes, nullptr);
    if (is_pinned(context, from, bytes)) context.wait(context.order_of(nullptr));
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return entry([&] { download(to, from, bytes, stream, false); });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return entry([&] { download(to, from, bytes, nullptr, true); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return entry([&] {
    Context& context = current_context();
    Past& order = context.order_of(stream);
    if (bytes == 0) return;
    uint8_t *target = device_bytes(context, to, bytes), *source = device_bytes(context, from, bytes);
    if (first_overlap(range(to, bytes), range(from, bytes))) fail(CUDA_ERROR_INVALID_VALUE, "the ranges overlap");
    context.scheduler.submit("a copy within the device", order, [=] {
      std::memcpy(target, source, bytes);
      return Footprint{range(from, bytes), range(to, bytes)};
    });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return entry([&] { fill(to, value, count, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return entry([&] { fill(to, value, count, stream); });
}
