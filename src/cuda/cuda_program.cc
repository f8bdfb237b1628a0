#include "cuda/cuda_program.h"

#include <future>
#include <map>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/target.h"
#include "cuda/cuda_executor.h"
#include "cuda/gpu.h"
#include "cuda/gpu_groups.h"
#include "cuda/weights.h"
#include "device/layout.h"
#include "serialize/module.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

// A kernel must ask for more than this.
constexpr uint64_t kDefaultSharedBytes = 48 << 10;

uint64_t shared_bytes_of(const pb::Kernel& kernel) {
  return uint64_t{kernel.static_shared_bytes()} + kernel.dynamic_shared_bytes();
}

// Initial values go straight from the host into each context's trained tensors.
std::vector<bool> packs_for_gpu(const ProgramImage& image) {
  std::vector<bool> is_needed = packs_with_initial_values(image.program, image.weight_packs.size());
  is_needed.flip();
  const pb::Plan& plan = image.program.plan();
  for (const pb::Launch& launch : plan.launches()) {
    for (const uint32_t index : launch.buffers()) {
      const pb::Buffer& buffer = plan.buffers(static_cast<int>(index));
      if (buffer.kind() == pb::Buffer::WEIGHT) is_needed[buffer.index()] = true;
    }
  }
  return is_needed;
}

class CudaProgram : public LoadedProgram {
 public:
  CudaProgram(const pb::Program& program, const Driver& driver, const Gpu& gpu)
      : program_(program), context_(driver, gpu.device) {}

  void load(const ProgramImage& image, bool use_cubins, std::span<const LoadedProgram* const> lenders, Phases& phases) {
    const std::vector<bool> is_needed = packs_for_gpu(image);
    const std::vector<Bytes> lacking = borrow_packs(image, is_needed, lenders);
    auto upload = std::async(std::launch::async, [&] { return upload_weights(context_, lacking); });
    const GpuContext::Scope scope(context_);
    for (const pb::Kernel& kernel : program_.kernels()) {
      functions_.emplace_back();
      if (kernel.on_host() || !has_code(kernel)) continue;
      const CudaModule module = module_of(kernel, image.code.view);
      functions_.back() = load_kernel(kernel, use_cubins ? module.cubin : module.ptx);
    }
    if (!program_.host_target().empty()) {
      host_kernels_ = std::make_unique<CpuKernels>(program_, image.code.view);
      host_weight_packs_ = image.weight_packs;
    }
    phases.end("code");
    if (!program_.libraries().empty()) {
      cublaslt_ = std::make_unique<CublasLt>(context_);
      phases.end("library");
    }
    if (!program_.groups().empty()) {
      nccl_.emplace();
      phases.end("library");
    }
    weights_ = upload.get();
    auto uploaded = weights_.packs.begin();
    for (size_t i = 0; i < packs_.size(); ++i) {
      if (packs_[i] == 0 && is_needed[i]) packs_[i] = *uploaded++;
    }
    phases.end("weights");
  }

  void connect(MpiJob& job) override {
    const GpuContext::Scope scope(context_);
    if (nccl_) groups_ = std::make_unique<GpuGroups>(context_, *nccl_, program_, job);
  }

  std::unique_ptr<Executor> make_executor(const ExecutorOptions& options) const override {
    return make_cuda_executor({program_, context_, functions_, packs_, host_kernels_.get(), host_weight_packs_,
                               cublaslt_.get(), groups_.get()},
                              options);
  }

 private:
  // Returns the needed packs that no lender has, whose addresses stay 0.
  std::vector<Bytes> borrow_packs(const ProgramImage& image, const std::vector<bool>& is_needed,
                                  std::span<const LoadedProgram* const> lenders) {
    std::map<std::string_view, CUdeviceptr> lent;
    for (const LoadedProgram* lender : lenders) {
      const auto& other = static_cast<const CudaProgram&>(*lender);
      for (size_t i = 0; i < other.packs_.size(); ++i) {
        if (!other.pack_digest(i).empty() && other.packs_[i] != 0) lent[other.pack_digest(i)] = other.packs_[i];
      }
    }
    std::vector<Bytes> lacking;
    for (size_t i = 0; i < image.weight_packs.size(); ++i) {
      if (packs_.emplace_back(lent[pack_digest(i)]) == 0 && is_needed[i]) lacking.push_back(image.weight_packs[i]);
    }
    return lacking;
  }

  // Empty for a program that was made in memory, whose packs are never shared.
  std::string_view pack_digest(size_t pack) const {
    if (std::cmp_greater_equal(pack, program_.weight_packs_size())) return {};
    return program_.weight_packs(static_cast<int>(pack)).sha256();
  }

  CUfunction load_kernel(const pb::Kernel& kernel, std::string_view code) {
    const Driver& driver = context_.driver();
    const std::string action = "load kernel " + quote(kernel.name());
    CUmodule module = nullptr;
    driver.check(driver.cuModuleLoadData(&module, code.data()), action);
    Owned<CUmodule> owned(context_, module, driver.cuModuleUnload);
    modules_.push_back(std::move(owned));
    // Modules load lazily, and this is what makes them load now and not in the first run.
    CUfunction function = nullptr;
    driver.check(driver.cuModuleGetFunction(&function, module, kernel.name().c_str()), action);
    if (shared_bytes_of(kernel) > kDefaultSharedBytes) {
      driver.check(driver.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                             static_cast<int>(kernel.dynamic_shared_bytes())),
                   action);
    }
    return function;
  }

  const pb::Program& program_;
  const GpuContext context_;
  std::vector<Owned<CUmodule>> modules_;
  std::vector<CUfunction> functions_;
  DeviceWeights weights_;
  std::vector<CUdeviceptr> packs_;  // its own and borrowed ones
  std::unique_ptr<CpuKernels> host_kernels_;
  std::vector<Bytes> host_weight_packs_;
  std::unique_ptr<CublasLt> cublaslt_;
  std::optional<Nccl> nccl_;
  std::unique_ptr<GpuGroups> groups_;
};

}  // namespace

void require_runnable(const Gpu& gpu, const pb::Program& program) {
  require_runnable(gpu, parse_target(program.target()).sm, static_cast<int>(program.min_driver_version()));
  // A cubin for sm_80 loads on sm_86, which has less shared memory, and would fail only at its launch.
  for (const pb::Kernel& kernel : program.kernels()) {
    if (shared_bytes_of(kernel) <= gpu.shared_bytes_limit) continue;
    fail(ErrorKind::failed,
         "kernel {} needs {} bytes of shared memory, and the GPU ({}) has {}; build with --target cuda:sm_{}",
         quote(kernel.name()), shared_bytes_of(kernel), gpu.name, gpu.shared_bytes_limit, gpu.sm);
  }
}

std::unique_ptr<LoadedProgram> load_on_cuda(const ProgramImage& image, int ordinal, Phases& phases,
                                            std::span<const LoadedProgram* const> lenders) {
  // Starting the driver and creating a context take long enough to read the weights meanwhile.
  const std::jthread reader(prefault, std::span(image.weight_packs));

  const std::optional<Driver> driver = open_driver();
  const std::optional<Gpu> gpu = driver ? find_gpu(*driver, ordinal) : std::nullopt;
  if (!gpu) {
    fail(ErrorKind::failed,
         "the program is built for {}, and this machine has no NVIDIA GPU with a driver; use --target cpu",
         image.program.target());
  }
  const int sm = parse_target(image.program.target()).sm;
  require_runnable(*gpu, image.program);
  auto program = std::make_unique<CudaProgram>(image.program, *driver, *gpu);
  phases.end("gpu_context");
  program->load(image, cubin_runs_on(sm, gpu->sm), lenders, phases);
  return program;
}

}  // namespace preheat
