#include "toolchain/weight_packs.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "base/error.h"
#include "compile.h"

namespace preheat {
namespace {

// Aligned writes of this size leave huge pages in the page cache, which a later mapping touches far faster.
constexpr uint64_t kPieceBytes = 8 << 20;
// How far tensors may be made ahead of the one that is being written.
constexpr uint64_t kLookAheadBytes = 64 << 20;

uint64_t padded(uint64_t bytes) { return (bytes + kWeightAlignment - 1) / kWeightAlignment * kWeightAlignment; }

// Gathers tensors and the zeros between them into pieces.
class PieceWriter {
 public:
  PieceWriter(const std::vector<uint64_t>& pack_sizes, const PackSink& sink, size_t first_pack)
      : pack_sizes_(pack_sizes), sink_(sink), pack_(first_pack) {
    piece_.reserve(kPieceBytes);
  }

  void place(const pb::Buffer& buffer, std::string_view bytes) {
    if (buffer.index() != pack_) finish_pack();
    pad_to(buffer.offset());
    append(bytes);
  }

  void finish_pack() {
    pad_to(pack_sizes_[pack_]);
    flush();
    ++pack_;
    position_ = 0;
  }

 private:
  void pad_to(uint64_t position) { append(std::string(position - position_, '\0')); }

  void append(std::string_view bytes) {
    position_ += bytes.size();
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, kPieceBytes - piece_.size());
      piece_ += part;
      bytes.remove_prefix(part.size());
      if (piece_.size() == kPieceBytes) flush();
    }
  }

  void flush() {
    if (!piece_.empty()) sink_(pack_, piece_);
    piece_.clear();
  }

  const std::vector<uint64_t>& pack_sizes_;
  const PackSink& sink_;
  size_t pack_;
  uint64_t position_ = 0;
  std::string piece_;
};

// Lets threads wait until enough tensors have been written.
class WriteProgress {
 public:
  // False if the writing was abandoned.
  bool wait_until(const std::function<bool(size_t written)>& is_ready) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return abandoned_ || is_ready(written_); });
    return !abandoned_;
  }

  void advance() {
    const std::lock_guard lock(mutex_);
    ++written_;
    changed_.notify_all();
  }

  void abandon() {
    const std::lock_guard lock(mutex_);
    abandoned_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t written_ = 0;
  bool abandoned_ = false;
};

}  // namespace

std::vector<uint64_t> lay_out_weights(Compilation& compilation, uint64_t pack_bytes) {
  const auto kind_of = [](const PackedWeight& weight) { return std::pair(weight.mesh_axes, weight.is_initial); };
  std::ranges::stable_sort(compilation.weights, {}, kind_of);
  std::vector<uint64_t> sizes;
  std::pair<uint32_t, bool> kind;
  for (const PackedWeight& weight : compilation.weights) {
    pb::Buffer& buffer = *compilation.program.mutable_plan()->mutable_buffers(weight.buffer);
    const uint64_t bytes = std::max(padded(buffer.max_bytes()), kWeightAlignment);
    if (sizes.empty() || sizes.back() + bytes > pack_bytes || kind_of(weight) != kind) sizes.push_back(0);
    kind = kind_of(weight);
    buffer.set_index(sizes.size() - 1);
    buffer.set_offset(sizes.back());
    sizes.back() += bytes;
  }
  return sizes;
}

void write_weight_packs(const Compilation& compilation, const std::vector<uint64_t>& pack_sizes, const PackSink& sink,
                        int jobs, const PackChoice& choice) {
  std::span<const PackedWeight> weights = compilation.weights;
  if (choice.mesh_axes) weights = std::ranges::equal_range(weights, *choice.mesh_axes, {}, &PackedWeight::mesh_axes);
  if (weights.empty()) return;
  const auto& buffers = compilation.program.plan().buffers();
  std::vector<uint64_t> bytes_before = {0};
  for (const PackedWeight& weight : weights) {
    bytes_before.push_back(bytes_before.back() + buffers[weight.buffer].max_bytes());
  }

  PieceWriter writer(pack_sizes, sink, buffers[weights[0].buffer].index());
  WriteProgress progress;
  const auto make_and_write = [&](size_t i) {
    const auto is_next = [&](size_t written) { return written == i; };
    const auto is_near = [&](size_t written) {
      return is_next(written) || bytes_before[i + 1] - bytes_before[written] <= kLookAheadBytes;
    };
    try {
      if (!progress.wait_until(is_near)) return;
      const pb::Buffer& buffer = buffers[weights[i].buffer];
      const Bytes tensor = weights[i].make(choice.rank);
      if (tensor.view.size() != buffer.max_bytes()) fail_internal("a packed weight and its buffer differ in size");
      if (!progress.wait_until(is_next)) return;
      writer.place(buffer, tensor.view);
    } catch (...) {
      progress.abandon();
      throw;
    }
    progress.advance();
  };
  parallel_for(weights.size(), make_and_write, jobs);
  writer.finish_pack();
}

}  // namespace preheat
