#include "session/variant_set.h"

#include "base/error.h"
#include "cache/counts.h"
#include "cache/load.h"
#include "cache/package.h"
#include "cpu/forks.h"
#include "cuda/gpu.h"
#include "device/layout.h"
#include "loader/ranks.h"
#include "serialize/format.h"

namespace preheat {
namespace {

Cache open_cache(const VariantSetOptions& options, const std::string& folder) {
  SettingFlags flags = options.settings;
  if (!folder.empty()) flags["cache"] = {folder};
  return Cache(read_settings(flags));
}

Query make_query(const LoadOptions& options) {
  Query query = query_for(options);
  query.probe_gpu = [ordinal = options.device, known = std::make_shared<std::optional<std::optional<int>>>()] {
    if (!*known) *known = find_sm(ordinal);
    return **known;
  };
  return query;
}

// So that it stays the same file when the job changes its folder.
std::string lasting_name(const Candidates& candidates) {
  if (candidates.is_model)
    return user_file_system().resolve(folder_of(candidates.reference)).value_or(".") + "/" +
           file_name_of(candidates.reference);
  return candidates.manifest.empty() ? candidates.reference : candidates.manifest;
}

void widen(std::vector<TensorInfo>& tensors, const std::vector<TensorInfo>& others) {
  for (TensorInfo& tensor : tensors) {
    const auto other = std::ranges::find(others, tensor.name, &TensorInfo::name);
    if (other == others.end() || other->shape.size() != tensor.shape.size()) continue;
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      auto& [name, range] = tensor.shape[axis];
      if (name.empty()) name = other->shape[axis].name;
      range = {std::min(range.min, other->shape[axis].range.min), std::max(range.max, other->shape[axis].range.max)};
    }
  }
}

}  // namespace

struct VariantSet::Found {
  StoredVariant stored;
  ProgramImage image;
  Candidates candidates;
};

VariantSet::VariantSet(std::string reference, VariantSetOptions options)
    : options_(std::move(options)),
      cache_(open_cache(options_, options_.load.cache)),
      query_(make_query(options_.load)),
      forks_(count_forks()),
      ordinal_(options_.load.device) {
  std::optional<Found> found = look_up(reference, query_);
  candidates_ = found ? std::move(found->candidates) : Candidates{.reference = reference, .is_model = true};
  if (candidates_.is_model || candidates_.is_tag || !is_package(cache_.files(), reference))
    lasting_name_ = lasting_name(candidates_);
  if (!found) return;
  const HeldVariant& best = hold(found->stored, std::move(found->image));
  hold_the_others(candidates_, found->stored.digest);
  load(best);
}

bool VariantSet::can_fetch(const Error& error, const Candidates& candidates) const {
  const std::optional<MissReason> reason = reason_of(error);
  if (!options_.fetch || !reason || reason->cause == MissCause::untrusted) return false;
  return !cache_.settings().remote.empty() || (options_.may_build && candidates.is_model);
}

std::optional<VariantSet::Found> VariantSet::look_up(const std::string& reference, const Query& query) {
  Phases unused;
  Load load(cache_, reference, query);
  try {
    ProgramImage image = load.read(unused);
    count_hit(cache_, *load.chosen());
    return Found{*load.chosen(), std::move(image), load.candidates()};
  } catch (const Error& error) {
    if (!can_fetch(error, load.candidates())) {
      if (const std::optional<MissReason> reason = reason_of(error)) count_miss(cache_, *reason);
      throw;
    }
  }
  const std::optional<std::string> folder = options_.fetch(reference, query.inputs);
  if (!folder) return std::nullopt;
  const Cache filled = open_cache(options_, folder->empty() ? cache_.settings().cache : *folder);
  Load again(filled, reference, query);
  ProgramImage image = again.read(unused);
  return Found{*again.chosen(), std::move(image), again.candidates()};
}

void VariantSet::hold_the_others(Candidates rest, const std::string& chosen) {
  rest.damage.clear();
  for (std::string last = chosen;;) {
    std::erase_if(rest.variants, [&](const StoredVariant& stored) { return stored.digest == last; });
    const StoredVariant* next = nullptr;
    try {
      if (!rest.variants.empty()) next = &choose_variant(rest, query_);
    } catch (const Miss&) {
      // None of the rest fits.
    }
    if (next == nullptr) return;
    last = next->digest;
    if (std::ranges::any_of(held_, [&](const HeldVariant& held) { return held.covers(next->variant); })) continue;
    try {
      hold(*next, read_image(*next, cache_.settings().verify, own_rank(*next)));
    } catch (const Error& error) {
      // With the model at hand, the call that needs this one has it repaired.
      if (!rest.is_model || !reason_of(error)) throw;
    }
  }
}

const HeldVariant& VariantSet::hold(const StoredVariant& stored, ProgramImage image) {
  std::atomic<HeldVariant*>& link = held_.empty() ? first_ : held_.back().next_;
  HeldVariant& held = held_.emplace_back(stored, std::move(image), candidates_.is_model);
  // A call that no variant for the GPU accepts must not move to the CPU in silence.
  query_.target.device = parse_target(held.target()).device;
  link = &held;
  return held;
}

const HeldVariant* VariantSet::find(std::span<const TensorView> inputs, std::span<const TensorView> states) const {
  const HeldVariant* variant = first();
  while (variant != nullptr && !variant->accepts(inputs, states)) variant = after(*variant);
  return variant;
}

const HeldVariant& VariantSet::extend(std::span<const TensorView> inputs) {
  const LongLock lock(growing_, options_.while_waiting);
  if (const HeldVariant* meanwhile = find(inputs)) return *meanwhile;
  Query query = query_;
  query.inputs = inputs;
  const bool may_ask = options_.fetch && !cache_.settings().remote.empty() && !lasting_name_.empty();
  if (!candidates_.is_model && !may_ask) {
    choose_variant(candidates_, query);  // which names the range that is missed
    return *first();
  }
  std::optional<Found> found = look_up(lasting_name_, query);
  if (!found) fail(ErrorKind::invalid, "{} takes inputs, and none were given", quote(candidates_.reference));
  if (!held_.empty() && found->stored.variant.request().model() != held_.front().record().request().model()) {
    fail(ErrorKind::invalid, "{} has changed since it was loaded; load it again", quote(candidates_.reference));
  }
  const auto same = std::ranges::find(held_, found->stored.variant.key(),
                                      [](const HeldVariant& held) { return held.record().key(); });
  return same != held_.end() ? *same : hold(found->stored, std::move(found->image));
}

std::shared_ptr<const Model::Impl> VariantSet::load(const HeldVariant& variant) {
  if (variant.is_loaded_) return variant.loaded_;
  const LongLock lock(loading_, options_.while_waiting);
  if (variant.is_loaded_) return variant.loaded_;
  Phases unused;
  if (loaded_.empty()) ordinal_ = choose_gpu(variant.image_.program, ordinal_);
  // A copy, so that a load that fails can be tried again.
  loaded_.push_back(load_impl(variant.image_, ordinal(), cache_.settings().rank_timeout, unused, loaded_));
  if (variant.target().starts_with("cuda:") && !own_gpu_memory_) gpu_memory_ = &own_gpu_memory_.emplace(ordinal());
  variant.loaded_ = loaded_.back();
  variant.image_ = {};
  variant.is_loaded_ = true;
  return variant.loaded_;
}

Signature VariantSet::signature() const {
  if (first() == nullptr) return {};
  Signature all = first()->signature();
  for (const HeldVariant* variant = after(*first()); variant != nullptr; variant = after(*variant)) {
    widen(all.inputs, variant->signature().inputs);
    widen(all.outputs, variant->signature().outputs);
    widen(all.states, variant->signature().states);
  }
  return all;
}

bool VariantSet::hides_open_sizes() const {
  if (!candidates_.is_model || !options_.may_build || first() == nullptr) return false;
  const pb::Request& request = first()->record().request();
  const auto is_hidden = [&](const pb::DimRange& dim) {
    return dim.min() == dim.max() && !options_.load.dims.contains(dim.name());
  };
  return !request.shapes().empty() || !request.bindings().empty() || std::ranges::any_of(request.dims(), is_hidden);
}

void VariantSet::require_same_process() const {
  if (gpu_memory() == nullptr || forks_ == count_forks()) return;
  fail(ErrorKind::invalid,
       "this model was loaded on a GPU before a fork, after which CUDA does not work; start workers with 'spawn', and "
       "load it in each");
}

uint64_t VariantSet::arena_bytes() const {
  if (first() == nullptr)
    fail(ErrorKind::invalid, "{} has no arena until it is built; load it with `dims`", quote(candidates_.reference));
  uint64_t most = 0;
  for (const HeldVariant* variant = first(); variant != nullptr; variant = after(*variant))
    most = std::max(most, variant->arena_bytes());
  const uint64_t alignment = buffer_alignment(DeviceKind::cuda);
  return round_up(most, alignment) + alignment;
}

}  // namespace preheat
