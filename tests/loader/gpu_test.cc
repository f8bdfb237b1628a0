#include "cuda/gpu.h"

#include <dlfcn.h>

#include <cstdlib>

#include "plan/plan.h"
#include "tiny_programs.h"

namespace preheat {
namespace {

class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!find_gpu(0)) GTEST_SKIP() << "there is no GPU, and the simulator is not on the path";
  }
};

class OnSimulator : public testing::Test {
 protected:
  void SetUp() override {
    const std::optional<Gpu> gpu = find_gpu(0);
    if (!gpu || gpu->name.find("simulator") == std::string::npos) GTEST_SKIP() << "this needs the simulator";
  }

  void TearDown() override {
    for (const std::string& variable : variables_) unsetenv(variable.c_str());
  }

  // Takes effect once no Model is alive.
  void set(const std::string& setting, const std::string& value) {
    setenv(variables_.emplace_back("PREHEAT_GPUSIM_" + setting).c_str(), value.c_str(), 1);
  }

 private:
  std::vector<std::string> variables_;
};

uint64_t simulator_count(const char* name) {
  void* simulator = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<uint64_t (*)(const char*)>(dlsym(simulator, "preheat_gpusim_count"))(name);
}

bool runs_correctly(const ProgramImage& image, bool use_graph) {
  const Sample sample(64, 0);
  return sample.matches(Context(load_image(image), {.use_graph = use_graph}).run(sample.inputs()));
}

void expect_race(const ProgramImage& image) {
  for (const bool use_graph : {true, false}) {
    EXPECT_TRUE(
        refuses(ErrorKind::failed, "CUDA could not run the program", [&] { runs_correctly(image, use_graph); }));
  }
}

// y is 7, by way of the last float of its dynamic shared memory. Its grid is [1, n, 1].
ProgramImage shared_memory_image(uint32_t shared_bytes) {
  Sketch s(explicit_target("cuda"));
  const uint32_t n = s.dim("n", 1, 70000);
  const uint32_t one = s.constant(1);
  s.input("x", {n, s.constant(0)}, 0);
  const uint32_t last = s.constant(shared_bytes / 4 - 1);
  pb::Launch& launch = s.launch("through_shared", {}, {s.output("y", {}, 4)});
  for (const uint32_t extent : {one, n, one}) launch.add_grid_exprs(extent);
  launch.add_scalar_exprs(last);
  s.program.mutable_kernels(0)->set_dynamic_shared_bytes(shared_bytes);
  return compile_image(s.program, {R"(extern "C" __global__ void through_shared(float* y, long long last) {
    extern __shared__ float shared[];
    if (threadIdx.x == 1) shared[last] = 7;
    __syncthreads();
    if (threadIdx.x == 0) *y = shared[last];
  })"});
}

float run_with_grid(Context& context, int64_t n) {
  return *static_cast<const float*>(context.run({{{"x", DType::f32, {n, 0}}}})[0].data);
}

TEST_F(OnGpu, LargeSharedMemoryIsAskedForAndGridLimitsAreKept) {
  const Model model = load_image(shared_memory_image(90 << 10));
  for (const bool use_graph : {true, false}) {
    Context context(model, {.use_graph = use_graph});
    EXPECT_TRUE(refuses(ErrorKind::invalid, "1x65536x1 blocks", [&] { run_with_grid(context, 65536); }));
    EXPECT_EQ(run_with_grid(context, 1), 7);
  }
}

TEST_F(OnGpu, LoadPhasesAreNamed) {
  Phases phases;
  load_image(branching_image("cuda"), 0, phases);
  std::string names;
  for (const Phases::Phase& phase : phases.all()) names += phase.name + " ";
  EXPECT_EQ(names, "gpu_context code weights ");
}

TEST_F(OnGpu, ADamagedModuleNeverReachesTheDriver) {
  ProgramImage image = branching_image("cuda");
  pb::Kernel& kernel = *image.program.mutable_kernels(0);
  kernel.set_module_bytes(kernel.module_bytes() - 1);
  EXPECT_TRUE(refuses(ErrorKind::corrupt, "PTX is cut short", [&] { load_image(image); }));
  kernel.set_cubin_bytes(kernel.cubin_bytes() / 2);
  EXPECT_TRUE(refuses(ErrorKind::corrupt, "cubin is cut short", [&] { load_image(image); }));
}

TEST_F(OnSimulator, TheGraphIsUpdatedInPlaceAndOnlyWhenDimsChange) {
  const Model model = load_image(branching_image("cuda"));
  Context context(model);
  const auto added = [&](const char* counted, int64_t rows) {
    const uint64_t before = simulator_count(counted);
    const Sample sample(rows, 0);
    EXPECT_TRUE(sample.matches(context.run(sample.inputs())));
    return simulator_count(counted) - before;
  };
  EXPECT_EQ(added("cuGraphInstantiateWithFlags", 64), 0);
  EXPECT_EQ(added("cuGraphInstantiateWithFlags", 7), 0);
  EXPECT_EQ(added("cuGraphExecKernelNodeSetParams", 7), 0);
  EXPECT_EQ(added("cuGraphExecKernelNodeSetParams", 20), 4);
  EXPECT_EQ(added("kernels_run", 1), 3);
  EXPECT_EQ(added("cuLaunchKernel", 5), 0);
  EXPECT_EQ(added("cuMemAlloc", 64), 0);
  EXPECT_EQ(added("bytes_uploaded", 2), 2 * 2 * 4 * sizeof(float));
  context = Context(model, {.use_graph = false});
  EXPECT_EQ(added("cuLaunchKernel", 5), 4);
  EXPECT_EQ(added("cuGraphLaunch", 5), 0);
}

TEST_F(OnSimulator, EveryLegalOrderGivesTheSameResult) {
  for (int seed = 0; seed < 8; ++seed) {
    set("SEED", std::to_string(seed));
    EXPECT_TRUE(runs_correctly(branching_image("cuda"), seed % 2 == 0)) << seed;
  }
}

TEST_F(OnSimulator, OlderCodeRunsOnEveryNewerGpu) {
  for (const char* device : {"8.0", "8.6", "9.0", "12.0"}) {
    set("DEVICE", device);
    EXPECT_TRUE(runs_correctly(branching_image("cuda"), true)) << device;
  }
}

TEST_F(OnSimulator, WhatAGpuCannotRunIsRefusedAtLoad) {
  set("DEVICE", "8.6");
  EXPECT_TRUE(refuses(ErrorKind::failed, "needs 131072 bytes of shared memory",
                      [] { load_image(shared_memory_image(128 << 10)); }));
  ProgramImage image = branching_image("cuda");
  image.program.set_target("cuda:sm_90");
  EXPECT_TRUE(refuses(ErrorKind::failed, "is sm_86; build it with --target cuda:sm_86", [&] { load_image(image); }));
  set("DEVICE", "9.0");
  EXPECT_TRUE(refuses(ErrorKind::invalid, "there is no GPU 1", [&] { load_image(image, 1); }));
  image.program.set_min_driver_version(13000);
  set("DRIVER_VERSION", "12040");
  EXPECT_TRUE(refuses(ErrorKind::failed, "supports CUDA 12.4, and the program needs CUDA 13.0 (driver 580)",
                      [&] { load_image(image); }));
  set("DRIVER_VERSION", "11080");
  EXPECT_TRUE(refuses(ErrorKind::failed, "supports CUDA 11.8", [] { find_gpu(0); }));
  set("DEVICE_COUNT", "0");
  EXPECT_FALSE(find_gpu(0).has_value());
  EXPECT_TRUE(refuses(ErrorKind::failed, "no NVIDIA GPU", [&] { load_image(image); }));
}

TEST_F(OnSimulator, RunningOutOfMemoryIsAnError) {
  set("MEMORY_MIB", "4");
  EXPECT_TRUE(refuses(ErrorKind::failed, "for the weights", [] { load_image(branching_image("cuda")); }));
}

TEST_F(OnSimulator, AMissingEventIsCaughtWithoutTheVerifierToo) {
  ProgramImage broken = branching_image("cuda");
  for (pb::Launch& launch : *broken.program.mutable_plan()->mutable_launches()) launch.clear_wait_events();
  EXPECT_TRUE(refuses(ErrorKind::corrupt, "does not wait for", [&] { verify_plan(broken.program); }));
  expect_race(broken);
}

TEST_F(OnSimulator, OverlappingLiveBuffersAreCaughtWithoutTheVerifierToo) {
  ProgramImage broken = branching_image("cuda");
  for (pb::Buffer& buffer : *broken.program.mutable_plan()->mutable_buffers()) {
    if (buffer.kind() == pb::Buffer::ARENA) buffer.set_offset(0);
  }
  EXPECT_TRUE(refuses(ErrorKind::corrupt, "may not have finished with", [&] { verify_plan(broken.program); }));
  expect_race(broken);
}

}  // namespace
}  // namespace preheat
