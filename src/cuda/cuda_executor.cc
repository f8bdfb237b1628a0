#include "cuda/cuda_executor.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "cuda/gpu_groups.h"
#include "cuda/launcher.h"
#include "cuda/segments.h"
#include "cuda/staging.h"
#include "device/layout.h"
#include "device/outputs.h"
#include "serialize/exprs.h"
#include "serialize/format.h"

namespace preheat {
namespace {

std::vector<int64_t> upper_bounds(const pb::Program& program) {
  std::vector<int64_t> values;
  for (const Interval range : bound_exprs(program)) values.push_back(range.high);
  return values;
}

CUdeviceptr on_gpu(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

class CudaExecutor : public Executor {
 public:
  CudaExecutor(const ResidentProgram& resident, const ExecutorOptions& options)
      : plan_(resident.program.plan()),
        context_(resident.context),
        driver_(context_.driver()),
        groups_(resident.groups),
        layout_(resident.program, buffer_alignment(DeviceKind::cuda)),
        callers_arena_(on_gpu(options.arena)),
        spared_bytes_(callers_arena_ != 0 ? layout_.arena_bytes() : 0),
        block_(context_.allocate(layout_.bytes() + layout_.state_bytes() - spared_bytes_, "a run at the largest dims")),
        input_buffers_(buffers_of_kind(plan_, pb::Buffer::INPUT)),
        places_(resident.program),
        inputs_(resident.program.inputs_size()),
        outputs_(resident.program.outputs_size()),
        stream_(context_.make_stream()) {
    for (const pb::Buffer& buffer : plan_.buffers()) {
      addresses_.push_back(buffer.kind() == pb::Buffer::WEIGHT ? resident.weight_packs[buffer.index()] + buffer.offset()
                                                               : own_address_of(buffer));
    }
    if (!plan_.segments().empty()) segments_.emplace(resident, addresses_, inputs_, stream_.get(), options.threads);
    make_launchers(resident, options.use_graph);
    if (!plan_.steps().empty()) measured_ = context_.allocate_pinned(sizeof(int64_t));
    driver_.check(driver_.cuStreamSynchronize(stream_.get()), "prepare the program");
  }

  void run(const Call& call) override {
    const GpuContext::Scope scope(context_);
    // The inputs are copied first, as they may lie in the outputs' memory.
    const Placement& placement = call.placement;
    inputs_.arrange(context_,
                    [&](size_t i) { return placement.has_on_gpu(i) && !segments_ ? 0 : call.inputs[i].size(); });
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      if (!placement.has_on_gpu(i)) std::ranges::copy(call.inputs[i], inputs_.at(i));
    }
    std::optional<Stopwatch> stopwatch;
    if (call.timeline != nullptr) stopwatch.emplace(context_, stream_.get());
    try {
      enqueue(call, stopwatch ? &*stopwatch : nullptr);
    } catch (const Error& error) {
      if (groups_ != nullptr) groups_->abandon(error.what());
      driver_.cuStreamSynchronize(stream_.get());  // nothing may still use memory that is about to be reused or freed
      throw;
    }
    driver_.check(driver_.cuStreamSynchronize(stream_.get()), "run the program");
    if (stopwatch) stopwatch->read(*call.timeline);
    if (placement.destination == nullptr || placement.outputs_on_gpu) return;
    for (size_t i = 0; i < call.output_bytes.size(); ++i) {
      const uint64_t bytes = call.output_bytes[i];
      if (bytes > 0) std::memcpy(placement.destination->allocate(i, bytes), output(i), bytes);
    }
  }

  const void* output(size_t index) const override { return outputs_.at(index); }

  void write_state(const StateRuns& runs, const char* from) override {
    copy_runs(runs, "copy a state to the GPU", [&](CUdeviceptr device, uint64_t offset) {
      return driver_.cuMemcpyHtoDAsync(device, from + offset, runs.bytes, stream_.get());
    });
  }

  void read_state(const StateRuns& runs, char* to) override {
    copy_runs(runs, "copy a state from the GPU", [&](CUdeviceptr device, uint64_t offset) {
      return driver_.cuMemcpyDtoHAsync(to + offset, device, runs.bytes, stream_.get());
    });
  }

  void clear_states() override {
    const GpuContext::Scope scope(context_);
    driver_.check(driver_.cuMemsetD8Async(states(), 0, layout_.state_bytes(), stream_.get()), "clear the states");
    driver_.check(driver_.cuStreamSynchronize(stream_.get()), "clear the states");
  }

 private:
  struct Stretch {
    std::vector<std::unique_ptr<Launcher>> launchers;  // the GPU's and the host's, in turn
    std::vector<int64_t> bound_values;
    bool is_bound = false;
  };

  CUdeviceptr in_block(uint64_t offset) const { return block_.get() + offset - spared_bytes_; }
  CUdeviceptr states() const { return in_block(layout_.bytes()); }

  CUdeviceptr own_address_of(const pb::Buffer& buffer) const {
    if (buffer.kind() == pb::Buffer::STATE) return states() + layout_.offset_of(buffer);
    if (buffer.kind() == pb::Buffer::ARENA && callers_arena_ != 0) return callers_arena_ + buffer.offset();
    return in_block(layout_.offset_of(buffer));
  }

  // With no address, back to its own.
  void move_buffer(int buffer, const void* address) {
    const CUdeviceptr wanted = address != nullptr ? on_gpu(address) : own_address_of(plan_.buffers(buffer));
    if (std::exchange(addresses_[buffer], wanted) == wanted) return;
    for (Stretch& stretch : stretches_) stretch.is_bound = false;
  }

  template <typename Copy>
  void copy_runs(const StateRuns& runs, std::string_view action, const Copy& copy) {
    if (runs.offsets.empty()) return;
    const GpuContext::Scope scope(context_);
    const CUdeviceptr start = states() + layout_.state(runs.state).offset;
    for (size_t i = 0; i < runs.offsets.size(); ++i)
      driver_.check(copy(start + runs.offsets[i], i * runs.bytes), action);
    driver_.check(driver_.cuStreamSynchronize(stream_.get()), action);
  }

  void make_launchers(const ResidentProgram& resident, bool use_graph) {
    const std::vector<int64_t> largest = upper_bounds(resident.program);
    auto segment = plan_.segments().begin();
    for (int i = 0; i <= plan_.steps_size(); ++i) {
      std::vector<std::unique_ptr<Launcher>>& launchers = stretches_.emplace_back().launchers;
      for (auto [next, end] = stretch_of(plan_, i); next < end;) {
        const int gpu_end = segment == plan_.segments().end() ? end : std::min<int>(end, segment->first());
        if (next == gpu_end) {
          launchers.push_back(segments_->make_launcher(*segment));
          next = static_cast<int>(segment++->end());
          continue;
        }
        std::vector<KernelCall> calls;
        for (; next < gpu_end; ++next) {
          const pb::Launch& launch = plan_.launches(next);
          calls.emplace_back(resident.program, launch, resident.functions[launch.kernel()], resident.cublaslt,
                             addresses_);
        }
        // In a graph, every rank would have to capture its collectives again, together, for each change of sizes.
        const bool is_graph = use_graph && std::ranges::none_of(calls, &KernelCall::is_collective);
        launchers.push_back(is_graph ? make_graph_launcher(context_, plan_, std::move(calls), stream_.get(), largest)
                                     : make_stream_launcher(context_, plan_, std::move(calls), stream_.get(), groups_));
      }
    }
  }

  static void launch(Stretch& stretch, std::span<const int64_t> values, Stopwatch* stopwatch) {
    if (!stretch.is_bound || !std::ranges::equal(values, stretch.bound_values)) {
      stretch.is_bound = false;  // a failure leaves the launchers partly bound
      for (const std::unique_ptr<Launcher>& launcher : stretch.launchers) launcher->bind(values);
      stretch.bound_values.assign(values.begin(), values.end());
      stretch.is_bound = true;
    }
    for (const std::unique_ptr<Launcher>& launcher : stretch.launchers) launcher->launch(stopwatch);
  }

  int64_t read_measure(CUdeviceptr address) {
    driver_.check(driver_.cuMemcpyDtoHAsync(measured_.get(), address, sizeof(int64_t), stream_.get()),
                  "copy a size from the GPU");
    driver_.check(driver_.cuStreamSynchronize(stream_.get()), "run the program");
    return *static_cast<const int64_t*>(measured_.get());
  }

  void follow(CUstream callers) {
    if (caught_up_.get() == nullptr) caught_up_ = context_.make_event();
    driver_.check(driver_.cuEventRecord(caught_up_.get(), callers), "record an event on the caller's stream");
    driver_.check(driver_.cuStreamWaitEvent(stream_.get(), caught_up_.get(), 0), "wait for the caller's stream");
  }

  static bool is_read_in_place(const Call& call, size_t input) {
    return call.placement.has_on_gpu(input) && !call.inputs[input].empty() &&
           on_gpu(call.inputs[input].data()) % buffer_alignment(DeviceKind::cuda) == 0;
  }

  void bring_inputs(const Call& call) {
    for (const int buffer : input_buffers_) {
      const uint32_t input = plan_.buffers(buffer).index();
      move_buffer(buffer, is_read_in_place(call, input) ? call.inputs[input].data() : nullptr);
    }
    const CUstream stream = stream_.get();
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const std::string_view input = call.inputs[i];
      if (input.empty()) continue;
      const CUdeviceptr slot = in_block(layout_.input(i).offset);
      if (!call.placement.has_on_gpu(i)) {
        driver_.check(driver_.cuMemcpyHtoDAsync(slot, inputs_.at(i), input.size(), stream), "copy an input to the GPU");
        continue;
      }
      const CUdeviceptr from = on_gpu(input.data());
      if (!is_read_in_place(call, i))
        driver_.check(driver_.cuMemcpyDtoDAsync(slot, from, input.size(), stream), "copy an input");
      if (segments_)
        driver_.check(driver_.cuMemcpyDtoHAsync(inputs_.at(i), from, input.size(), stream),
                      "copy an input from the GPU");
    }
  }

  void copy_outputs(const Call& call) {
    const bool stay_on_gpu = call.placement.outputs_on_gpu;
    if (!stay_on_gpu) outputs_.arrange(context_, [&](size_t i) { return call.output_bytes[i]; });
    for (size_t i = 0; i < call.output_bytes.size(); ++i) {
      const uint64_t bytes = call.output_bytes[i];
      if (bytes == 0) continue;
      const CUdeviceptr from = in_block(layout_.output(i).offset);
      driver_.check(stay_on_gpu ? driver_.cuMemcpyDtoDAsync(on_gpu(call.placement.destination->allocate(i, bytes)),
                                                            from, bytes, stream_.get())
                                : driver_.cuMemcpyDtoHAsync(outputs_.at(i), from, bytes, stream_.get()),
                    "copy an output");
    }
  }

  void enqueue(const Call& call, Stopwatch* stopwatch) {
    if (call.placement.outputs_on_gpu || callers_arena_ != 0) follow(static_cast<CUstream>(call.placement.stream));
    bring_inputs(call);
    const bool is_in_place = call.placement.outputs_on_gpu && places_.are_written_in_place(call);
    if (is_in_place) {
      places_.allocate(call, [&](int buffer, void* place) { move_buffer(buffer, place); });
    } else {
      for (const int buffer : places_.buffers()) move_buffer(buffer, nullptr);
    }
    for (int stretch = 0;;) {
      launch(stretches_[stretch], call.values, stopwatch);
      if (stretch == plan_.steps_size()) break;
      const pb::HostStep& step = plan_.steps(stretch);
      const bool measures = step.kind() == pb::HostStep::MEASURE;
      stretch = call.stepper->take_step(stretch, measures ? read_measure(addresses_[step.buffer()]) : 0);
    }
    if (!is_in_place) copy_outputs(call);
  }

  const pb::Plan& plan_;
  const GpuContext& context_;
  const Driver& driver_;
  GpuGroups* const groups_;
  const Layout layout_;
  const CUdeviceptr callers_arena_;
  const uint64_t spared_bytes_;         // that arena takes the place of the block's start
  const Owned<CUdeviceptr> block_;      // then the states
  std::vector<CUdeviceptr> addresses_;  // of the plan's buffers
  const std::vector<int> input_buffers_;
  OutputPlaces places_;
  Staging inputs_;
  Staging outputs_;
  const Owned<CUstream> stream_;
  std::optional<SegmentRunner> segments_;
  std::vector<Stretch> stretches_;
  Owned<void*> measured_;
  Owned<CUevent> caught_up_;
};

}  // namespace

std::unique_ptr<Executor> make_cuda_executor(const ResidentProgram& resident, const ExecutorOptions& options) {
  const GpuContext::Scope scope(resident.context);
  return std::make_unique<CudaExecutor>(resident, options);
}

}  // namespace preheat
