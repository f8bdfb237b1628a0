#pragma once

#include <deque>
#include <functional>

#include "cache/lookup.h"
#include "cuda/gpu_memory.h"
#include "session/long_lock.h"
#include "session/variant.h"

namespace preheat {

// Pulls or builds the variant of `reference` for these inputs, or for no particular ones. It returns the store to look
// in ("" for the usual ones), or nothing if the model cannot be built before its inputs are known.
using Fetch =
    std::function<std::optional<std::string>(const std::string& reference, std::span<const TensorView> inputs)>;

struct VariantSetOptions {
  LoadOptions load;
  SettingFlags settings;
  Fetch fetch;  // none: a miss is final
  bool may_build = false;
  std::function<void()> while_waiting;  // for another thread's build or load; it may throw to give up
};

// The variants of one reference that run on one device, as they were when it was opened. Each call takes the best one
// that accepts its inputs. Safe to call from any thread.
class VariantSet {
 public:
  // Loads the best variant, unless that must wait for the inputs.
  VariantSet(std::string reference, VariantSetOptions options);

  // In order of preference. A set only grows, and reading it takes no lock.
  const HeldVariant* first() const { return first_; }
  static const HeldVariant* after(const HeldVariant& variant) { return variant.next_; }

  // Null if none accepts them, with the states that they do not give.
  const HeldVariant* find(std::span<const TensorView> inputs, std::span<const TensorView> states = {}) const;
  // For such inputs, in host memory. Throws unless the stores have another variant, or one can be fetched.
  const HeldVariant& extend(std::span<const TensorView> inputs);
  std::shared_ptr<const Model::Impl> load(const HeldVariant& variant);

  // Of all the variants together: a size that differs among them has their whole range. Empty while there is none.
  Signature signature() const;

  // Whether a model file's variants have fixed what the model leaves open, and a later call may change.
  bool hides_open_sizes() const;

  int ordinal() const { return ordinal_; }
  // Null unless a variant for a GPU is loaded.
  const GpuMemory* gpu_memory() const { return gpu_memory_; }
  // CUDA does not work in the child of a fork.
  void require_same_process() const;
  // What a caller's arena needs for any of the variants, wherever it starts.
  uint64_t arena_bytes() const;

 private:
  struct Found;

  std::optional<Found> look_up(const std::string& reference, const Query& query);
  bool can_fetch(const Error& error, const Candidates& candidates) const;
  void hold_the_others(Candidates rest, const std::string& chosen);
  const HeldVariant& hold(const StoredVariant& stored, ProgramImage image);

  const VariantSetOptions options_;
  const Cache cache_;
  Query query_;
  Candidates candidates_;
  std::string lasting_name_;  // a model's path, or a digest, since a tag may move; empty for a package
  const uint32_t forks_;
  std::atomic<int> ordinal_;  // a rank chooses it when it first loads

  LongLock::State growing_ = 0;
  LongLock::State loading_ = 0;
  std::deque<HeldVariant> held_;
  std::atomic<HeldVariant*> first_ = nullptr;
  std::vector<std::shared_ptr<const Model::Impl>> loaded_;
  std::optional<GpuMemory> own_gpu_memory_;
  std::atomic<const GpuMemory*> gpu_memory_ = nullptr;
};

}  // namespace preheat
