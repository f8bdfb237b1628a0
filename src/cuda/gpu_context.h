// A GPU's primary context, and ownership of what is made in it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "cuda/driver.h"

namespace preheat {

template <typename Handle>
class Owned;

// The primary context is the one that other libraries in the process share. It must outlive what it makes.
class GpuContext {
 public:
  // Makes the context current on this thread while it lives. Every other member needs one.
  class Scope {
   public:
    explicit Scope(const GpuContext& context);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    const Driver& driver_;
  };

  GpuContext(const Driver& driver, CUdevice device);
  GpuContext(const GpuContext&) = delete;
  ~GpuContext();

  const Driver& driver() const { return driver_; }
  CUdevice device() const { return device_; }

  // `purpose` is for the message when memory runs out.
  Owned<CUdeviceptr> allocate(uint64_t bytes, std::string_view purpose) const;
  Owned<void*> allocate_pinned(uint64_t bytes) const;
  Owned<CUstream> make_stream() const;
  Owned<CUevent> make_event(unsigned flags = CU_EVENT_DISABLE_TIMING) const;

 private:
  template <typename Handle>
  friend class Owned;

  const Driver driver_;
  const CUdevice device_;
  CUcontext context_ = nullptr;
};

// Destroys a handle, on any thread. Errors are dropped: at exit the driver may already be gone.
template <typename Handle>
class Owned {
 public:
  using Destroy = CUresult (*)(Handle);

  Owned() = default;
  Owned(const GpuContext& context, Handle handle, Destroy destroy)
      : context_(&context), handle_(handle), destroy_(destroy) {}
  Owned(Owned&& other) noexcept { *this = std::move(other); }

  Owned& operator=(Owned&& other) noexcept {
    std::swap(context_, other.context_);
    std::swap(handle_, other.handle_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }

  ~Owned() {
    if (context_ == nullptr || context_->driver_.cuCtxPushCurrent(context_->context_) != CUDA_SUCCESS) return;
    destroy_(handle_);
    CUcontext popped = nullptr;
    context_->driver_.cuCtxPopCurrent(&popped);
  }

  Handle get() const { return handle_; }

 private:
  const GpuContext* context_ = nullptr;
  Handle handle_{};
  Destroy destroy_ = nullptr;
};

}  // namespace preheat
