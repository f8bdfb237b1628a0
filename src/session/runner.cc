#include "session/runner.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/tensor_bytes.h"
#include "serialize/format.h"

namespace preheat {
namespace {

// An input that is not dense is copied before its shape is judged, and a broadcast one can stand for any size.
constexpr uint64_t kMostCopiedBytes = uint64_t{1} << 36;

std::string describe_place(std::optional<int> gpu) { return gpu ? fmt::format("GPU {}", *gpu) : "the CPU"; }

}  // namespace

Runner::Runner(std::shared_ptr<VariantSet> variants, int threads, const std::optional<ForeignTensor>& arena)
    : variants_(std::move(variants)), threads_(threads) {
  require_thread_count(threads);
  if (!arena) return;
  if (!arena->is_dense() || arena->data == nullptr) fail(ErrorKind::invalid, "the arena must be one contiguous block");
  arena_ = {static_cast<const char*>(arena->data), arena->dense_bytes()};
  arena_gpu_ = arena->gpu;
  for (const HeldVariant* variant = variants_->first(); variant != nullptr; variant = VariantSet::after(*variant))
    arena_for(*variant);
}

void* Runner::arena_for(const HeldVariant& variant) const {
  if (arena_.data() == nullptr) return nullptr;
  const DeviceKind device = parse_target(variant.target()).device;
  const std::optional<int> gpu = device == DeviceKind::cuda ? std::optional(variants_->ordinal()) : std::nullopt;
  if (arena_gpu_ != gpu) {
    fail(ErrorKind::invalid, "the arena is on {}, and the model runs on {}; allocate it there",
         describe_place(arena_gpu_), describe_place(gpu));
  }
  const uint64_t alignment = buffer_alignment(device);
  const uint64_t skipped = -reinterpret_cast<uintptr_t>(arena_.data()) % alignment;
  if (skipped + round_up(variant.arena_bytes(), alignment) > arena_.size()) {
    fail(ErrorKind::invalid, "the arena has {} bytes, and the model's arena_bytes are {}; give it that many",
         arena_.size(), variants_->arena_bytes());
  }
  return const_cast<char*>(arena_.data() + skipped);
}

Execution& Runner::execution_of(const HeldVariant& variant) {
  if (const auto found = executions_.find(&variant); found != executions_.end()) return found->second;
  const ExecutorOptions options = {.threads = threads_, .arena = arena_for(variant)};
  return executions_.try_emplace(&variant, variants_->load(variant), options).first->second;
}

void Runner::copy_to_host(const ForeignTensor& input, size_t index, void* stream) {
  const uint64_t bytes = input.dense_bytes();
  if (bytes > kMostCopiedBytes)
    fail(ErrorKind::invalid, "input {} would take {} GiB once it is contiguous; check its shape", quote(input.name),
         bytes >> 30);
  auto* copy = static_cast<char*>(copies_.emplace_back(allocate_on_host(bytes)).get());
  views_[index].data = copy;
  is_on_gpu_[index] = 0;
  if (bytes == 0) return;
  const auto* first = static_cast<const char*>(input.data);
  if (!input.gpu) return input.gather(first, copy);
  const auto [low, high] = input.extent();
  const std::shared_ptr<void> downloaded = allocate_on_host(high - low);
  const GpuMemory* own = variants_->gpu_memory();
  (own != nullptr ? *own : GpuMemory(*input.gpu)).download(downloaded.get(), first + low, high - low, stream);
  input.gather(static_cast<const char*>(downloaded.get()) - low, copy);
}

void Runner::view(std::span<const ForeignTensor> inputs, void* stream) {
  views_.resize(inputs.size());
  is_on_gpu_.resize(inputs.size());
  results_are_on_gpu_ = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ForeignTensor& input = inputs[i];
    TensorView& view = views_[i];
    view.name = input.name;
    view.dtype = input.dtype;
    view.shape.assign(input.shape.begin(), input.shape.end());
    view.data = input.data;
    if (input.data == nullptr && input.dense_bytes() > 0)
      fail(ErrorKind::invalid, "input {} has no data", quote(input.name));
    is_on_gpu_[i] = input.gpu ? 1 : 0;
    results_are_on_gpu_ |= input.gpu.has_value();
    bool needs_copy = !input.is_dense();
    for (const HeldVariant* variant = variants_->first(); input.gpu && variant != nullptr;
         variant = VariantSet::after(*variant))
      needs_copy |= variant->needs_on_host(input.name);
    if (needs_copy) copy_to_host(input, i, stream);
  }
}

const HeldVariant& Runner::choose(std::span<const ForeignTensor> inputs, void* stream) {
  if (with_states_ != nullptr) {
    // The states stay where they are for as long as they can. If they fit nowhere, the run says that they are full.
    const std::span<const TensorView> states = execution_of(*with_states_).held_states();
    if (with_states_->accepts(views_, states)) return *with_states_;
    if (const HeldVariant* roomier = variants_->find(views_, states)) return *roomier;
    if (with_states_->accepts(views_, {})) return *with_states_;
  }
  if (const HeldVariant* found = variants_->find(views_)) return *found;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_on_gpu_[i] != 0) copy_to_host(inputs[i], i, stream);
  }
  return variants_->extend(views_);
}

void Runner::fit_inputs_to(const HeldVariant& variant) {
  for (size_t i = views_.size(); i-- > 0;) {
    if (!variant.has_frozen(views_[i].name)) continue;
    views_.erase(views_.begin() + static_cast<ptrdiff_t>(i));
    is_on_gpu_.erase(is_on_gpu_.begin() + static_cast<ptrdiff_t>(i));
  }
  if (with_states_ == nullptr || with_states_ == &variant) return;
  if (variant.signature().trains) {
    execution_of(variant).trained().take_from(execution_of(*with_states_).trained());
    executions_.erase(std::exchange(with_states_, &variant));
    return;
  }
  for (const TensorView& state : execution_of(*with_states_).read_states()) {
    if (std::ranges::count(views_, state.name, &TensorView::name) != 0) continue;
    views_.push_back(state);
    is_on_gpu_.push_back(0);
  }
}

void* Runner::allocate(size_t output, uint64_t bytes) {
  allocated_[output] = results_are_on_gpu_
                           ? variants_->gpu_memory()->allocate(round_up(bytes, buffer_alignment(DeviceKind::cuda)))
                           : allocate_on_host(bytes);
  return allocated_[output].get();
}

std::span<OwnedTensor> Runner::run(std::span<const ForeignTensor> inputs, void* stream) {
  variants_->require_same_process();
  copies_.clear();
  view(inputs, stream);
  const HeldVariant& variant = choose(inputs, stream);
  Execution& execution = execution_of(variant);
  const std::optional<int> gpu =
      variants_->gpu_memory() != nullptr ? std::optional(variants_->ordinal()) : std::nullopt;
  for (const ForeignTensor& input : inputs) {
    if (!input.gpu || input.gpu == gpu) continue;
    fail(ErrorKind::invalid, "input {} is on {}, and the model runs on {}; move it, or load the model for that GPU",
         quote(input.name), describe_place(input.gpu), describe_place(gpu));
  }
  fit_inputs_to(variant);
  const Signature& signature = variant.signature();
  if (signature.trains) with_states_ = &variant;
  allocated_.assign(signature.outputs.size() + signature.states.size(), nullptr);
  const std::span<const TensorView> outputs = execution.run(
      views_, {.destination = this, .is_on_gpu = is_on_gpu_, .outputs_on_gpu = results_are_on_gpu_, .stream = stream});
  if (!signature.states.empty()) with_states_ = &variant;
  copies_.clear();

  results_.resize(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int index = signature.output_indices[i];
    if (!allocated_[index]) allocate(index, 1);  // to some frameworks, no address means no tensor
    results_[i].name = signature.outputs[i].name;
    results_[i].dtype = outputs[i].dtype;
    results_[i].shape = outputs[i].shape;
    results_[i].data = std::move(allocated_[index]);
    results_[i].gpu = results_are_on_gpu_ ? gpu : std::nullopt;
  }
  return results_;
}

void Runner::warm_up(const HeldVariant& variant, const std::map<std::string, int64_t>& dims, bool at_most) {
  std::vector<TensorView> inputs;
  uint64_t most_bytes = 0;
  for (const TensorInfo& info : variant.signature().inputs) {
    TensorView& input = inputs.emplace_back(TensorView{info.name, info.dtype});
    for (const auto& [name, range] : info.shape) {
      const int64_t wanted = dims.contains(name) ? dims.at(name) : at_most ? range.max : 1;
      input.shape.push_back(std::clamp(wanted, range.min, range.max));
    }
    most_bytes = std::max(most_bytes, tensor_bytes(input.dtype, input.shape).value_or(0));
  }
  const std::vector<uint64_t> zeros(most_bytes / sizeof(uint64_t) + 1);
  for (TensorView& input : inputs) input.data = zeros.data();
  results_are_on_gpu_ = false;
  allocated_.assign(variant.signature().outputs.size() + variant.signature().states.size(), nullptr);
  execution_of(variant).run(inputs, {.destination = this});
  allocated_.clear();
  if (variant.signature().trains) executions_.erase(&variant);  // it has a copy of the weights
}

bool Runner::warm_up(const std::map<std::string, int64_t>& dims) {
  variants_->require_same_process();
  bool is_covered = false;
  for (const HeldVariant* variant = variants_->first(); variant != nullptr; variant = VariantSet::after(*variant)) {
    const auto covers = [&](const pb::DimRange& dim) {
      return !dims.contains(dim.name()) || (dims.at(dim.name()) >= dim.min() && dims.at(dim.name()) <= dim.max());
    };
    is_covered |= std::ranges::all_of(variant->record().request().dims(), covers);
    for (const bool at_most : {false, true}) {
      try {
        warm_up(*variant, dims, at_most);
        break;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::invalid) throw;  // the model may refuse those sizes, or zeros
      }
    }
  }
  reset();
  return is_covered;
}

void Runner::reset() {
  for (auto& [variant, execution] : executions_) execution.reset();
  with_states_ = nullptr;
}

std::vector<OwnedTensor> Runner::read_states() {
  variants_->require_same_process();
  std::vector<OwnedTensor> states;
  if (with_states_ == nullptr) return states;
  for (const TensorView& state : execution_of(*with_states_).read_states()) {
    const std::string_view bytes = data_of(state);
    states.push_back({with_states_->signature().states[states.size()].name, state.dtype, state.shape,
                      allocate_on_host(bytes.size())});
    std::ranges::copy(bytes, static_cast<char*>(states.back().data.get()));
  }
  return states;
}

Execution& Runner::trainer() {
  variants_->require_same_process();
  if (with_states_ == nullptr) {
    if (variants_->first() == nullptr || !variants_->first()->signature().trains) refuse_for_not_training();
    with_states_ = variants_->first();
  }
  return execution_of(*with_states_);
}

int64_t Runner::steps() {
  const auto found = executions_.find(with_states_);
  return found == executions_.end() ? 0 : found->second.trained().steps();
}

void Runner::save(const std::string& path, Saved what) { trainer().save(path, what); }

void Runner::restore(const std::string& path) { trainer().restore(path); }

}  // namespace preheat
