#include "cpu/cpu_program.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/error.h"
#include "cpu/compaction.h"
#include "cpu/cpu_launcher.h"
#include "cpu/exchanges.h"
#include "cpu/usable_cpus.h"
#include "cpu/working_memory.h"
#include "device/layout.h"
#include "device/outputs.h"
#include "serialize/format.h"

namespace preheat {
namespace {

// What a program that has ranks is connected to.
struct Connection {
  MpiJob* job = nullptr;
  std::vector<const Communicator*> groups;
};

int threads_for(const ExecutorOptions& options, const MpiJob* job) {
  if (options.threads > 0 || job == nullptr) return options.threads;
  return std::max(1, usable_cpus() / job->ranks_on_same_cpus());
}

class CpuExecutor : public Executor {
 public:
  CpuExecutor(const ProgramImage& image, const CpuKernels& kernels, const Connection& connection,
              const ExecutorOptions& options)
      : program_(image.program),
        layout_(program_, buffer_alignment(DeviceKind::cpu)),
        compaction_(program_, layout_, options.arena == nullptr),
        launcher_(program_, kernels, threads_for(options, connection.job)),
        memory_(launcher_.scratch_bytes() + layout_.bytes()),
        block_(memory_.data() + launcher_.scratch_bytes()),
        arena_(options.arena != nullptr ? static_cast<std::byte*>(options.arena) : block_),
        input_buffers_(buffers_of_kind(program_.plan(), pb::Buffer::INPUT)),
        inputs_(program_.inputs_size()),
        outputs_(program_) {
    if (!program_.groups().empty()) exchanges_.emplace(program_, *connection.job, connection.groups);
    // Each row of a cache fills from its start, so huge pages would make all of its capacity resident.
    if (!program_.states().empty()) states_.emplace(layout_.state_bytes(), WorkingMemory::Use::sparse);
    if (!program_.trained().empty()) states_.emplace(layout_.state_bytes());
    for (const pb::Buffer& buffer : program_.plan().buffers()) {
      addresses_.push_back(buffer.kind() == pb::Buffer::WEIGHT
                               ? const_cast<char*>(image.weight_packs[buffer.index()].view.data() + buffer.offset())
                               : own_address_of(buffer));
    }
  }

  void run(const Call& call) override {
    for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i] = readable_input(i, call.inputs[i]);
    for (const int buffer : input_buffers_) addresses_[buffer] = inputs_[program_.plan().buffers(buffer).index()];
    compaction_.place(call.values, arena_, addresses_);
    const bool is_in_place = outputs_.are_written_in_place(call);
    if (is_in_place) {
      outputs_.allocate(call, [&](int buffer, void* place) {
        addresses_[buffer] = place != nullptr ? place : own_address_of(program_.plan().buffers(buffer));
      });
    }
    launch_all(call);
    if (call.placement.destination == nullptr || is_in_place) return;
    for (size_t i = 0; i < call.output_bytes.size(); ++i) {
      const uint64_t bytes = call.output_bytes[i];
      if (bytes > 0) std::memcpy(call.placement.destination->allocate(i, bytes), output(i), bytes);
    }
  }

  const void* output(size_t index) const override { return addresses_[outputs_.buffer_of(index)]; }

  void write_state(const StateRuns& runs, const char* from) override {
    for (size_t i = 0; i < runs.offsets.size(); ++i) std::memcpy(run_at(runs, i), from + i * runs.bytes, runs.bytes);
  }

  void read_state(const StateRuns& runs, char* to) override {
    for (size_t i = 0; i < runs.offsets.size(); ++i) std::memcpy(to + i * runs.bytes, run_at(runs, i), runs.bytes);
  }

  void clear_states() override { states_->clear(); }

 private:
  void* own_address_of(const pb::Buffer& buffer) const {
    if (buffer.kind() == pb::Buffer::STATE) return states_->data() + layout_.offset_of(buffer);
    return (buffer.kind() == pb::Buffer::ARENA ? arena_ : block_) + layout_.offset_of(buffer);
  }

  void launch_all(const Call& call) {
    const auto began = std::chrono::steady_clock::now();
    if (exchanges_) exchanges_->begin(call, addresses_, began);
    const auto now = [&] {
      return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count();
    };
    // The launch order respects every stream and event, so one kernel at a time waits only for collectives.
    const pb::Plan& plan = program_.plan();
    for (int stretch = 0;;) {
      const auto [first, end] = stretch_of(plan, stretch);
      for (int i = first; i < end; ++i) {
        const pb::Launch& launch = plan.launches(i);
        if (exchanges_ && !exchanges_->admit(launch)) continue;
        const bool is_timed = call.timeline != nullptr && call.values[launch.grid_exprs(0)] > 0;
        const double start = is_timed ? now() : 0;
        launcher_.run(launch, addresses_, call.values, memory_.data());
        if (is_timed) call.timeline->push_back({&launch, start, now()});
      }
      if (exchanges_) exchanges_->finish();
      if (stretch == plan.steps_size()) return;
      const pb::HostStep& step = plan.steps(stretch);
      const bool measures = step.kind() == pb::HostStep::MEASURE;
      stretch = call.stepper->take_step(stretch, measures ? *static_cast<int64_t*>(addresses_[step.buffer()]) : 0);
    }
  }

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
  std::byte* const arena_;  // the block's start, or the caller's memory
  std::optional<WorkingMemory> states_;
  std::vector<void*> addresses_;  // of the plan's buffers
  const std::vector<int> input_buffers_;
  std::vector<void*> inputs_;
  OutputPlaces outputs_;
  std::optional<Exchanges> exchanges_;
};

class CpuProgram : public LoadedProgram {
 public:
  explicit CpuProgram(const ProgramImage& image) : image_(image), kernels_(image.program, image.code.view) {}

  void connect(MpiJob& job) override {
    connection_ = {&job, std::vector<const Communicator*>(image_.program.groups_size())};
    for (const uint32_t group : groups_in_order(image_.program)) {
      connection_.groups[group] = &job.group(members_of(image_.program, group));
    }
  }

  std::unique_ptr<Executor> make_executor(const ExecutorOptions& options) const override {
    return std::make_unique<CpuExecutor>(image_, kernels_, connection_, options);
  }

 private:
  const ProgramImage& image_;
  const CpuKernels kernels_;
  Connection connection_;
};

}  // namespace

std::unique_ptr<LoadedProgram> load_on_cpu(const ProgramImage& image, Phases& phases) {
  auto program = std::make_unique<CpuProgram>(image);
  phases.end("code");
  return program;
}

}  // namespace preheat
