#include "cpu/cpu_program.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "cpu/kernel_library.h"
#include "cpu/thread_pool.h"
#include "cpu/usable_cpus.h"
#include "cpu/working_memory.h"
#include "device/layout.h"
#include "serialize/exprs.h"
#include "serialize/format.h"

namespace preheat {
namespace {

// Whole pages keep one thread's prefetcher out of the next thread's scratch memory.
constexpr uint64_t kScratchAlignment = 4096;

uint64_t scratch_bytes_of(const pb::Program& program) {
  uint64_t bytes = 0;
  for (const pb::Kernel& kernel : program.kernels()) bytes = std::max(bytes, kernel.scratch_bytes());
  return round_up(bytes, kScratchAlignment);
}

// No more than the widest launch can use.
int choose_threads(const pb::Program& program, int requested) {
  const std::vector<Interval> ranges = bound_exprs(program);
  int64_t most_tasks = 1;
  for (const pb::Launch& launch : program.plan().launches()) {
    most_tasks = std::max(most_tasks, ranges[launch.grid_exprs(0)].high);
  }
  if (most_tasks == 1) return 1;
  return static_cast<int>(std::min<int64_t>(most_tasks, requested > 0 ? requested : usable_cpus()));
}

class CpuExecutor : public Executor {
 public:
  CpuExecutor(const ProgramImage& image, std::span<const CpuKernel> kernels, int threads)
      : program_(image.program),
        kernels_(kernels),
        layout_(program_, buffer_alignment(DeviceKind::cpu)),
        scratch_bytes_(scratch_bytes_of(program_)),
        memory_(scratch_bytes_ * threads + layout_.bytes()),
        block_(memory_.data() + scratch_bytes_ * threads),
        inputs_(program_.inputs_size()),
        pool_(threads) {
    for (const pb::Buffer& buffer : program_.plan().buffers()) {
      if (buffer.kind() == pb::Buffer::INPUT) input_buffers_.push_back(addresses_.size());
      addresses_.push_back(buffer.kind() == pb::Buffer::WEIGHT
                               ? const_cast<char*>(image.weight_packs[buffer.index()].view.data() + buffer.offset())
                               : static_cast<void*>(block_ + layout_.offset_of(buffer)));
    }
    for (const pb::Launch& launch : program_.plan().launches()) {
      buffers_.reserve(launch.buffers_size());
      scalars_.reserve(launch.scalar_exprs_size());
    }
  }

  void run(const Call& call) override {
    for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i] = readable_input(i, call.inputs[i]);
    for (const size_t buffer : input_buffers_) {
      addresses_[buffer] = inputs_[program_.plan().buffers(static_cast<int>(buffer)).index()];
    }
    // The launch order respects every stream and event, so one kernel at a time needs neither.
    const pb::Plan& plan = program_.plan();
    auto measure = plan.measures().begin();
    for (int i = 0; i < plan.launches_size(); ++i) {
      run_launch(plan.launches(i), call.values);
      if (measure == plan.measures().end() || measure->launches() != i + 1) continue;
      call.measures->take_measure(*static_cast<const int64_t*>(addresses_[measure++->buffer()]));
    }
  }

  const void* output(size_t index) const override { return block_ + layout_.output(index).offset; }

 private:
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

  void run_launch(const pb::Launch& launch, std::span<const int64_t> values) {
    buffers_.clear();
    scalars_.clear();
    for (const uint32_t buffer : launch.buffers()) buffers_.push_back(addresses_[buffer]);
    for (const uint32_t expr : launch.scalar_exprs()) scalars_.push_back(values[expr]);
    const CpuKernel kernel = kernels_[launch.kernel()];
    pool_.run(values[launch.grid_exprs(0)], [&](int64_t begin, int64_t end, int thread) {
      kernel(buffers_.data(), scalars_.data(), begin, end, memory_.data() + scratch_bytes_ * thread);
    });
  }

  const pb::Program& program_;
  const std::span<const CpuKernel> kernels_;
  const Layout layout_;
  const uint64_t scratch_bytes_;  // of each thread
  const WorkingMemory memory_;    // the threads' scratch memory, then the block
  std::byte* const block_;
  std::vector<void*> addresses_;  // of the plan's buffers
  std::vector<size_t> input_buffers_;
  std::vector<void*> inputs_;
  std::vector<void*> buffers_;  // the arguments of the launch in progress
  std::vector<int64_t> scalars_;
  ThreadPool pool_;
};

class CpuProgram : public LoadedProgram {
 public:
  explicit CpuProgram(const ProgramImage& image) : image_(image) {
    if (image.program.kernels().empty()) return;
    library_.emplace(image.code.view);
    for (const pb::Kernel& kernel : image.program.kernels()) kernels_.push_back(library_->find(kernel.name()));
  }

  std::unique_ptr<Executor> make_executor(const ContextOptions& options) const override {
    return std::make_unique<CpuExecutor>(image_, kernels_, choose_threads(image_.program, options.threads));
  }

 private:
  const ProgramImage& image_;
  std::optional<KernelLibrary> library_;
  std::vector<CpuKernel> kernels_;
};

}  // namespace

std::unique_ptr<LoadedProgram> load_on_cpu(const ProgramImage& image, Phases& phases) {
  const Target target = parse_target(image.program.target());
  if (!runs_on(target.level, host_cpu_level())) {
    fail(ErrorKind::failed, "the program is built for {0}, and this CPU is {1}; build it with --target cpu:{1}",
         to_string(target), name_of(host_cpu_level()));
  }
  auto program = std::make_unique<CpuProgram>(image);
  phases.end("code");
  return program;
}

}  // namespace preheat
