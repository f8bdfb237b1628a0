#include "cuda/cuda_executor.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/launcher.h"
#include "device/layout.h"
#include "serialize/exprs.h"
#include "serialize/format.h"

namespace preheat {
namespace {

constexpr uint64_t kHostAlignment = 64;

// Pinned memory for tensors of their actual sizes. It grows as needed: pinning the upper bounds could take seconds.
class Staging {
 public:
  explicit Staging(size_t tensors) : offsets_(tensors) {}

  // Discards the contents.
  template <typename Size>
  void arrange(const GpuContext& context, const Size& bytes_of) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < offsets_.size(); ++i) {
      offsets_[i] = bytes;
      bytes += round_up(bytes_of(i), kHostAlignment);
    }
    if (bytes <= capacity_ && memory_.get() != nullptr) return;
    const uint64_t capacity = std::max(bytes, capacity_ + capacity_ / 2);
    memory_ = context.allocate_pinned(capacity);
    capacity_ = capacity;
  }

  char* at(size_t tensor) const { return static_cast<char*>(memory_.get()) + offsets_[tensor]; }

 private:
  std::vector<uint64_t> offsets_;
  Owned<void*> memory_;
  uint64_t capacity_ = 0;
};

std::vector<int64_t> upper_bounds(const pb::Program& program) {
  std::vector<int64_t> values;
  for (const Interval range : bound_exprs(program)) values.push_back(range.high);
  return values;
}

class CudaExecutor : public Executor {
 public:
  CudaExecutor(const ResidentProgram& resident, bool use_graph)
      : context_(resident.context),
        driver_(context_.driver()),
        layout_(resident.program, buffer_alignment(DeviceKind::cuda)),
        block_(context_.allocate(layout_.bytes(), "a run at the largest dims")),
        inputs_(resident.program.inputs_size()),
        outputs_(resident.program.outputs_size()),
        stream_(context_.make_stream()) {
    const pb::Program& program = resident.program;
    const pb::Plan& plan = program.plan();
    std::vector<KernelCall> calls = make_calls(resident);
    const std::vector<int64_t> largest = upper_bounds(program);
    size_t next = 0;
    for (int i = 0; i <= plan.measures_size(); ++i) {
      const bool is_last = i == plan.measures_size();
      std::vector<KernelCall> own;
      while (next < (is_last ? calls.size() : plan.measures(i).launches())) own.push_back(std::move(calls[next++]));
      Stage& stage = stages_.emplace_back();
      stage.launcher = use_graph ? make_graph_launcher(context_, plan, std::move(own), stream_.get(), largest)
                                 : make_stream_launcher(context_, plan, std::move(own), stream_.get());
      if (!is_last) stage.measured = block_.get() + plan.buffers(static_cast<int>(plan.measures(i).buffer())).offset();
    }
    if (stages_.size() > 1) measured_ = context_.allocate_pinned(sizeof(int64_t));
    driver_.check(driver_.cuStreamSynchronize(stream_.get()), "prepare the program");
  }

  void run(const Call& call) override {
    const GpuContext::Scope scope(context_);
    // The inputs are copied first, as they may lie in the outputs' memory.
    inputs_.arrange(context_, [&](size_t i) { return call.inputs[i].size(); });
    for (size_t i = 0; i < call.inputs.size(); ++i) std::ranges::copy(call.inputs[i], inputs_.at(i));
    try {
      enqueue(call);
    } catch (const Error&) {
      driver_.cuStreamSynchronize(stream_.get());  // nothing may still use memory that is about to be reused or freed
      throw;
    }
    driver_.check(driver_.cuStreamSynchronize(stream_.get()), "run the program");
  }

  const void* output(size_t index) const override { return outputs_.at(index); }

 private:
  // The launches up to a measure, or to the end.
  struct Stage {
    std::unique_ptr<Launcher> launcher;
    std::vector<int64_t> bound_values;
    CUdeviceptr measured = 0;
  };

  std::vector<KernelCall> make_calls(const ResidentProgram& resident) const {
    const pb::Plan& plan = resident.program.plan();
    std::vector<CUdeviceptr> addresses;
    for (const pb::Buffer& buffer : plan.buffers()) {
      addresses.push_back(buffer.kind() == pb::Buffer::WEIGHT ? resident.weight_packs[buffer.index()] + buffer.offset()
                                                              : block_.get() + layout_.offset_of(buffer));
    }
    std::vector<KernelCall> calls;
    for (const pb::Launch& launch : plan.launches()) {
      calls.emplace_back(resident.program, launch, resident.functions[launch.kernel()], addresses);
    }
    return calls;
  }

  static void bind(Stage& stage, std::span<const int64_t> values) {
    if (std::ranges::equal(values, stage.bound_values)) return;
    stage.bound_values.clear();  // a failure leaves the launcher partly bound
    stage.launcher->bind(values);
    stage.bound_values.assign(values.begin(), values.end());
  }

  int64_t read_measure(CUdeviceptr address) {
    driver_.check(driver_.cuMemcpyDtoHAsync(measured_.get(), address, sizeof(int64_t), stream_.get()),
                  "copy a size from the GPU");
    driver_.check(driver_.cuStreamSynchronize(stream_.get()), "run the program");
    return *static_cast<const int64_t*>(measured_.get());
  }

  void enqueue(const Call& call) {
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      if (call.inputs[i].empty()) continue;
      const CUdeviceptr to = block_.get() + layout_.input(i).offset;
      driver_.check(driver_.cuMemcpyHtoDAsync(to, inputs_.at(i), call.inputs[i].size(), stream_.get()),
                    "copy an input to the GPU");
    }
    for (Stage& stage : stages_) {
      bind(stage, call.values);
      stage.launcher->launch();
      if (&stage != &stages_.back()) call.measures->take_measure(read_measure(stage.measured));
    }
    outputs_.arrange(context_, [&](size_t i) { return call.output_bytes[i]; });
    for (size_t i = 0; i < call.output_bytes.size(); ++i) {
      if (call.output_bytes[i] == 0) continue;
      const CUdeviceptr from = block_.get() + layout_.output(i).offset;
      driver_.check(driver_.cuMemcpyDtoHAsync(outputs_.at(i), from, call.output_bytes[i], stream_.get()),
                    "copy an output from the GPU");
    }
  }

  const GpuContext& context_;
  const Driver& driver_;
  const Layout layout_;
  const Owned<CUdeviceptr> block_;
  Staging inputs_;
  Staging outputs_;
  const Owned<CUstream> stream_;
  std::vector<Stage> stages_;
  Owned<void*> measured_;
};

}  // namespace

std::unique_ptr<Executor> make_cuda_executor(const ResidentProgram& resident, bool use_graph) {
  const GpuContext::Scope scope(resident.context);
  return std::make_unique<CudaExecutor>(resident, use_graph);
}

}  // namespace preheat
