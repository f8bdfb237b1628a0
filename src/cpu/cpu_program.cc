#include "cpu/cpu_program.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/error.h"
#include "cpu/compaction.h"
#include "cpu/cpu_launcher.h"
#include "cpu/working_memory.h"
#include "device/layout.h"
#include "serialize/format.h"

namespace preheat {
namespace {

class CpuExecutor : public Executor {
 public:
  CpuExecutor(const ProgramImage& image, const CpuKernels& kernels, int threads)
      : program_(image.program),
        layout_(program_, buffer_alignment(DeviceKind::cpu)),
        compaction_(program_, layout_),
        launcher_(program_, kernels, threads),
        memory_(launcher_.scratch_bytes() + layout_.bytes()),
        block_(memory_.data() + launcher_.scratch_bytes()),
        inputs_(program_.inputs_size()),
        output_buffers_(program_.outputs_size()) {
    // Each row of a cache fills from its start, so huge pages would make all of its capacity resident.
    if (!program_.states().empty()) states_.emplace(layout_.state_bytes(), WorkingMemory::Use::sparse);
    for (const pb::Buffer& buffer : program_.plan().buffers()) {
      if (buffer.kind() == pb::Buffer::INPUT) input_buffers_.push_back(addresses_.size());
      if (buffer.kind() == pb::Buffer::OUTPUT) output_buffers_[buffer.index()] = addresses_.size();
      std::byte* const block = buffer.kind() == pb::Buffer::STATE ? states_->data() : block_;
      addresses_.push_back(buffer.kind() == pb::Buffer::WEIGHT
                               ? const_cast<char*>(image.weight_packs[buffer.index()].view.data() + buffer.offset())
                               : static_cast<void*>(block + layout_.offset_of(buffer)));
    }
  }

  void run(const Call& call) override {
    const auto now = [began = std::chrono::steady_clock::now()] {
      return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count();
    };
    for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i] = readable_input(i, call.inputs[i]);
    for (const size_t buffer : input_buffers_) {
      addresses_[buffer] = inputs_[program_.plan().buffers(static_cast<int>(buffer)).index()];
    }
    compaction_.place(call.values, block_, addresses_);
    // The launch order respects every stream and event, so one kernel at a time needs neither.
    const pb::Plan& plan = program_.plan();
    for (int stretch = 0;;) {
      const auto [first, end] = stretch_of(plan, stretch);
      for (int i = first; i < end; ++i) {
        const pb::Launch& launch = plan.launches(i);
        const bool is_timed = call.timeline != nullptr && call.values[launch.grid_exprs(0)] > 0;
        const double start = is_timed ? now() : 0;
        launcher_.run(launch, addresses_, call.values, memory_.data());
        if (is_timed) call.timeline->push_back({&launch, start, now()});
      }
      if (stretch == plan.steps_size()) return;
      const pb::HostStep& step = plan.steps(stretch);
      const bool measures = step.kind() == pb::HostStep::MEASURE;
      stretch = call.stepper->take_step(stretch, measures ? *static_cast<int64_t*>(addresses_[step.buffer()]) : 0);
    }
  }

  const void* output(size_t index) const override { return addresses_[output_buffers_[index]]; }

  void write_state(const StateRuns& runs, const char* from) override {
    for (size_t i = 0; i < runs.offsets.size(); ++i) std::memcpy(run_at(runs, i), from + i * runs.bytes, runs.bytes);
  }

  void read_state(const StateRuns& runs, char* to) override {
    for (size_t i = 0; i < runs.offsets.size(); ++i) std::memcpy(to + i * runs.bytes, run_at(runs, i), runs.bytes);
  }

 private:
  std::byte* run_at(const StateRuns& runs, size_t i) const {
    return states_->data() + layout_.state(runs.state).offset + runs.offsets[i];
  }

  // An input is read in place unless it is misaligned, or is an earlier output that this run will overwrite.
  void* readable_input(size_t index, std::string_view data) {
    const auto address = reinterpret_cast<uintptr_t>(data.data());
    const auto dtype = static_cast<DType>(program_.inputs(static_cast<int>(index)).dtype());
    const bool is_ours = address - reinterpret_cast<uintptr_t>(block_) < layout_.inputs_offset();
    if (!data.empty() && !is_ours && address % size_of(dtype) == 0) return const_cast<char*>(data.data());
    void* slot = block_ + layout_.input(index).offset;
    std::ranges::copy(data, static_cast<char*>(slot));
    return slot;
  }

  const pb::Program& program_;
  const Layout layout_;
  Compaction compaction_;
  CpuLauncher launcher_;
  const WorkingMemory memory_;  // the threads' scratch memory, then the block
  std::byte* const block_;
  std::optional<WorkingMemory> states_;
  std::vector<void*> addresses_;  // of the plan's buffers
  std::vector<size_t> input_buffers_;
  std::vector<void*> inputs_;
  std::vector<size_t> output_buffers_;
};

class CpuProgram : public LoadedProgram {
 public:
  explicit CpuProgram(const ProgramImage& image) : image_(image), kernels_(image.program, image.code.view) {}

  std::unique_ptr<Executor> make_executor(const ContextOptions& options) const override {
    return std::make_unique<CpuExecutor>(image_, kernels_, options.threads);
  }

 private:
  const ProgramImage& image_;
  const CpuKernels kernels_;
};

}  // namespace

std::unique_ptr<LoadedProgram> load_on_cpu(const ProgramImage& image, Phases& phases) {
  auto program = std::make_unique<CpuProgram>(image);
  phases.end("code");
  return program;
}

}  // namespace preheat
