#include "cuda/weights.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "device/layout.h"
#include "serialize/format.h"

namespace preheat {
namespace {

constexpr size_t kPageBytes = 4096;
// Pinning costs time for each page, and copies of this size already fill the bus.
constexpr uint64_t kStagingBytes = 4 << 20;

// Copies through two pinned buffers, filling one while the GPU reads the other.
class Uploader {
 public:
  Uploader(const GpuContext& context, uint64_t total_bytes)
      : driver_(context.driver()),
        staging_bytes_(std::min(total_bytes, kStagingBytes)),
        staging_(context.allocate_pinned(2 * staging_bytes_)),
        copied_{context.make_event(), context.make_event()},
        stream_(context.make_stream()) {}
  Uploader(const Uploader&) = delete;
  // After a failure too, the staging memory must outlive the copies.
  ~Uploader() { driver_.cuStreamSynchronize(stream_.get()); }

  void copy(CUdeviceptr to, std::string_view from) {
    for (uint64_t done = 0; done < from.size(); done += staging_bytes_, turn_ ^= 1) {
      const std::string_view chunk = from.substr(done, staging_bytes_);
      char* staging = static_cast<char*>(staging_.get()) + turn_ * staging_bytes_;
      check(driver_.cuEventSynchronize(copied_[turn_].get()));
      std::memcpy(staging, chunk.data(), chunk.size());
      check(driver_.cuMemcpyHtoDAsync(to + done, staging, chunk.size(), stream_.get()));
      check(driver_.cuEventRecord(copied_[turn_].get(), stream_.get()));
    }
  }

  void finish() { check(driver_.cuStreamSynchronize(stream_.get())); }

 private:
  void check(CUresult result) const { driver_.check(result, "copy the weights to the GPU"); }

  const Driver& driver_;
  const uint64_t staging_bytes_;
  const Owned<void*> staging_;
  const std::array<Owned<CUevent>, 2> copied_;
  const Owned<CUstream> stream_;
  size_t turn_ = 0;
};

}  // namespace

void prefault(const std::stop_token& stop, std::span<const Bytes> packs) {
  for (const Bytes& pack : packs) {
    const volatile char* data = pack.view.data();
    for (size_t at = 0; at < pack.view.size() && !stop.stop_requested(); at += kPageBytes) (void)data[at];
  }
}

DeviceWeights upload_weights(const GpuContext& context, std::span<const Bytes> packs) {
  if (packs.empty()) return {};
  const auto room_for = [](const Bytes& pack) {
    return round_up(pack.view.size(), buffer_alignment(DeviceKind::cuda));
  };
  uint64_t total_bytes = 0;
  for (const Bytes& pack : packs) total_bytes += room_for(pack);

  const GpuContext::Scope scope(context);
  DeviceWeights weights = {.memory = context.allocate(total_bytes, "the weights")};
  Uploader uploader(context, total_bytes);
  CUdeviceptr next = weights.memory.get();
  for (const Bytes& pack : packs) {
    weights.packs.push_back(next);
    uploader.copy(next, pack.view);
    next += room_for(pack);
  }
  uploader.finish();
  return weights;
}

}  // namespace preheat
