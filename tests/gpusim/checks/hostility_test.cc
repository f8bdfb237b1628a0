// Mistakes that the simulator must expose. A GPU need not, so these tests are for the simulator alone.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <thread>

#include "../gpusim.h"
#include "harness.h"

namespace gpusim::test {
namespace {

const char* const kMistakes =
#include "mistakes.cuh.inc"
    ;

using Ints = std::vector<int>;

class Hostility : public testing::Test {
 protected:
  void SetUp() override {
    if (!Gpu().is_simulator()) GTEST_SKIP() << "this is a GPU, not the simulator";
  }

  static uint64_t count(const char* name) {
    return reinterpret_cast<decltype(&preheat_gpusim_count)>(dlsym(RTLD_DEFAULT, "preheat_gpusim_count"))(name);
  }
};

void expect_refusal(CUresult wanted, std::initializer_list<const char*> phrases,
                    const std::function<CUresult()>& call) {
  testing::internal::CaptureStderr();
  const CUresult result = call();
  const std::string message = testing::internal::GetCapturedStderr();
  EXPECT_EQ(result, wanted) << message;
  for (const char* phrase : phrases) EXPECT_NE(message.find(phrase), std::string::npos) << phrase << " in: " << message;
}
#define EXPECT_REFUSED(call, error, ...) expect_refusal(CUDA_ERROR_##error, {__VA_ARGS__}, [&] { return call; })

CUevent record(CUstream stream) {
  CUevent event;
  ok(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  ok(cuEventRecord(event, stream));
  return event;
}

TEST_F(Hostility, FreshMemoryIsPoisonAndHiddenFromTheHost) {
  Gpu gpu;
  const CUdeviceptr out = gpu.allocate(8);
  EXPECT_EQ(gpu.download<int>(out, 2), (Ints{-1, -1}));
  EXPECT_DEATH(*reinterpret_cast<volatile int*>(out) = 0, "");
  const CUdeviceptr zero = gpu.upload(Ints{0});
  ok(launch(gpu.function(kMistakes, "read_shared"), {}, {zero, 63}));
  EXPECT_EQ(gpu.download<int>(zero, 1), Ints{-1});
}

TEST_F(Hostility, BadAccessesAreStickyErrors) {
  {
    Gpu gpu;
    ok(launch(gpu.function(kMistakes, "produce"), {}, {gpu.allocate(127), 1}));
    EXPECT_REFUSED(cuCtxSynchronize(), ILLEGAL_ADDRESS, "kernel produce", "thread 31",
                   "offset 124 of an allocation of 127");
    CUdeviceptr address;
    EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  {
    Gpu gpu;
    const CUdeviceptr freed = gpu.allocate(128);
    ok(cuMemFree(freed));
    ok(launch(gpu.function(kMistakes, "consume"), {}, {gpu.allocate(128), freed}));
    EXPECT_REFUSED(cuCtxSynchronize(), ILLEGAL_ADDRESS, "read", "no live allocation");
  }
  {
    Gpu gpu;
    ok(launch(gpu.function(kMistakes, "read_vector"), {}, {gpu.allocate(16), gpu.allocate(64) + 8}));
    EXPECT_REFUSED(cuCtxSynchronize(), MISALIGNED_ADDRESS, "16 bytes at offset 8");
  }
  for (const int64_t index : {-1, 64}) {
    Gpu gpu;
    ok(launch(gpu.function(kMistakes, "read_shared"), {.shared_bytes = 1024}, {gpu.allocate(4), uint64_t(index)}));
    EXPECT_REFUSED(cuCtxSynchronize(), ILLEGAL_ADDRESS, "256 bytes of static shared memory");
  }
}

TEST_F(Hostility, MissingWaitsInAKernelGiveWrongNumbers) {
  std::set<int> first_values;
  for (int seed = 0; seed < 8; ++seed) {
    Gpu gpu{{"SEED", std::to_string(seed)}};
    const CUdeviceptr out = gpu.allocate(256);
    ok(launch(gpu.function(kMistakes, "no_barrier"), {.threads = 64}, {out}));
    const Ints got = gpu.download<int>(out, 64);
    EXPECT_EQ(std::ranges::count(got, 7), 32);
    first_values.insert(got[0]);
  }
  EXPECT_EQ(first_values.size(), 2) << "either warp may run first";

  Gpu gpu;
  const CUdeviceptr out = gpu.allocate(8);
  ok(launch(gpu.function(kMistakes, "early_read"), {.threads = 1}, {out, gpu.upload(Ints{5})}));
  EXPECT_EQ(gpu.download<int>(out, 2), (Ints{5, -1}));
  ok(launch(gpu.function(kMistakes, "split_barrier"), {}, {out}));
  EXPECT_REFUSED(cuCtxSynchronize(), ILLEGAL_INSTRUCTION, "never reach");
}

TEST_F(Hostility, UnorderedLaunchesThatShareBytesAreARace) {
  enum Order { kNone, kEvent, kEventRecordedTooEarly, kHost };
  for (int round = 0; round < 32; ++round) {
    const int order = round % 4;
    Gpu gpu{{"SEED", std::to_string(round)}};
    const CUdeviceptr middle = gpu.allocate(128), out = gpu.allocate(128);
    const CUstream first = gpu.stream(), second = gpu.stream();
    const CUevent event = record(first);
    ok(launch(gpu.function(kMistakes, "produce"), {.stream = first}, {middle, 41}));
    if (order == kEvent) ok(cuEventRecord(event, first));
    if (order == kHost) ok(cuStreamSynchronize(first));
    if (order != kNone) ok(cuStreamWaitEvent(second, event, 0));
    ok(cuEventRecord(event, first));
    ok(launch(gpu.function(kMistakes, "consume"), {.stream = second}, {out, middle}));
    if (order == kEvent || order == kHost) {
      EXPECT_EQ(gpu.download<int>(out, 32), Ints(32, 42));
    } else {
      EXPECT_REFUSED(cuCtxSynchronize(), LAUNCH_FAILED, "produce, which writes", "consume, which reads", "128 bytes");
    }
  }
}

TEST_F(Hostility, RacesAreFoundToTheByteAndAcrossManyLaunches) {
  Gpu gpu;
  const CUfunction write = gpu.function(kMistakes, "every_other_byte");
  const CUdeviceptr bytes = gpu.allocate(200), other = gpu.allocate(64);
  const CUstream first = gpu.stream(), second = gpu.stream();
  ok(launch(write, {.stream = first}, {bytes + 30}));
  for (int i = 0; i < 200; ++i) ok(launch(write, {.stream = second}, {i % 2 ? bytes + 31 : other}));
  ok(cuStreamSynchronize(second));
  ok(launch(write, {.stream = second}, {bytes + 92}));
  EXPECT_REFUSED(cuCtxSynchronize(), LAUNCH_FAILED, "race", "1 bytes at offset 92");
}

TEST_F(Hostility, CopiesArriveLate) {
  Gpu gpu;
  const CUdeviceptr device = gpu.allocate(128);
  const CUstream stream = gpu.stream();
  int *pinned, pageable = 3;
  ok(cuMemAllocHost(reinterpret_cast<void**>(&pinned), 12));
  *pinned = 1;
  const uint64_t uploaded = count("bytes_uploaded");
  ok(cuMemcpyHtoDAsync(device, pinned, 4, stream));
  ok(cuMemcpyHtoDAsync(device + 4, &pageable, 4, stream));
  ok(cuMemcpyDtoHAsync(pinned + 1, device, 8, stream));
  *pinned = pageable = 2;
  EXPECT_EQ(pinned[1], -1);
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(Ints(pinned + 1, pinned + 3), (Ints{2, 3}));
  EXPECT_EQ(count("bytes_uploaded") - uploaded, 8);

  ok(cuMemcpyHtoD(device, &pageable, 4));
  ok(launch(gpu.function(kMistakes, "consume"), {.stream = stream}, {gpu.allocate(128), device}));
  EXPECT_REFUSED(cuCtxSynchronize(), LAUNCH_FAILED, "a copy to the device", "consume");
}

TEST_F(Hostility, GraphsKeepTheirArgumentsAndTheirEdges) {
  Gpu gpu;
  CUdeviceptr middle = gpu.allocate(128), out = gpu.allocate(128);
  uint64_t value = 10;
  void *produced[] = {&middle, &value}, *consumed[] = {&out, &middle};
  const CUDA_KERNEL_NODE_PARAMS produce{gpu.function(kMistakes, "produce"), 1, 1, 1, 32, 1, 1, 0, produced},
      consume{gpu.function(kMistakes, "consume"), 1, 1, 1, 32, 1, 1, 0, consumed};
  CUgraph graph;
  CUgraphNode first, second, third;
  CUgraphExec ordered, unordered;
  ok(cuGraphCreate(&graph, 0));
  ok(cuGraphAddKernelNode(&first, graph, nullptr, 0, &produce));
  value = 20;
  ok(cuGraphAddKernelNode(&second, graph, &first, 1, &produce));
  ok(cuGraphAddKernelNode(&third, graph, &second, 1, &consume));
  ok(cuGraphInstantiateWithFlags(&ordered, graph, 0));
  const auto result = [&] {
    // On two streams, yet never at the same time.
    ok(cuGraphLaunch(ordered, gpu.stream()));
    ok(cuGraphLaunch(ordered, gpu.stream()));
    return gpu.download<int>(out, 1)[0];
  };
  EXPECT_EQ(result(), 21);
  ok(cuGraphNodeSetEnabled(ordered, second, 0));
  EXPECT_EQ(result(), 11);
  ok(cuGraphExecKernelNodeSetParams(ordered, first, &produce));
  EXPECT_EQ(result(), 21);

  ok(cuGraphAddKernelNode(&third, graph, &second, 1, &produce));
  ok(cuGraphInstantiateWithFlags(&unordered, graph, 0));
  ok(cuGraphDestroy(graph));
  EXPECT_REFUSED(cuGraphExecKernelNodeSetParams(ordered, first, &produce), INVALID_VALUE, "keep the graph alive");
  ok(cuGraphLaunch(unordered, nullptr));
  EXPECT_REFUSED(cuCtxSynchronize(), LAUNCH_FAILED, "race", "produce", "consume");
}

TEST_F(Hostility, LaunchesStayWithinTheLimits) {
  for (const auto& [device, kibibytes] : {std::pair{"8.0", 163}, {"8.6", 99}, {"9.0", 227}}) {
    Gpu gpu{{"DEVICE", device}};
    const CUfunction function = gpu.function(kMistakes, "read_shared");
    const CUdeviceptr out = gpu.allocate(4);
    const unsigned most = kibibytes * 1024 - 256;
    ok(launch(function, {.shared_bytes = 48 * 1024 - 256}, {out, 0}));
    EXPECT_REFUSED(launch(function, {.shared_bytes = 48 * 1024 - 255}, {out, 0}), INVALID_VALUE, "cuFuncSetAttribute");
    EXPECT_REFUSED(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most + 1),
                   INVALID_VALUE);
    ok(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most));
    ok(launch(function, {.shared_bytes = most}, {out, 0}));
    ok(cuCtxSynchronize());
  }
  Gpu gpu{{"MEMORY_MIB", "1"}};
  const CUfunction bounded = gpu.function(kMistakes, "bounded");
  ok(launch(bounded, {{1, 65535, 1}, 64}, {}));
  EXPECT_REFUSED(launch(bounded, {{1, 1, 65536}}, {}), INVALID_VALUE, "grid");
  EXPECT_REFUSED(launch(bounded, {{0, 1, 1}}, {}), INVALID_VALUE, "grid");
  EXPECT_REFUSED(launch(bounded, {.threads = 65}, {}), INVALID_VALUE, "64 threads");
  EXPECT_REFUSED(launch(gpu.function(kMistakes, "many_registers"), {.threads = 1024}, {0}), LAUNCH_OUT_OF_RESOURCES);
  CUdeviceptr address;
  EXPECT_REFUSED(cuMemAlloc(&address, 0), INVALID_VALUE);
  EXPECT_REFUSED(cuMemAlloc(&address, (1 << 20) + 1), OUT_OF_MEMORY);
}

// The PTX's length is read where the ELF headers say that the cubin ends, so a load also shows that NVRTC agrees.
TEST_F(Hostility, CodeMustSuitTheDeviceAndTheDriver) {
  CUmodule module;
  const auto load = [&](const char* device, const char* driver, const std::string& image) {
    const Gpu gpu{{"DEVICE", device}, {"DRIVER_VERSION", driver}};
    return cuModuleLoadData(&module, image.c_str());
  };
  const Compiled &sm_80 = compile(kMistakes, 80), &sm_86 = compile(kMistakes, 86);
  ok(load("8.9", "13000", sm_80.image()));
  ok(load("9.0", "13090", sm_80.ptx));
  EXPECT_REFUSED(load("9.0", "13000", sm_80.image()), NO_BINARY_FOR_GPU);
  EXPECT_REFUSED(load("8.0", "13000", sm_86.image()), NO_BINARY_FOR_GPU);
  EXPECT_REFUSED(load("8.0", "11080", sm_80.image()), INVALID_IMAGE, "too new");
  EXPECT_REFUSED(load("8.0", "11080", sm_80.ptx), UNSUPPORTED_PTX_VERSION);
  EXPECT_REFUSED(load("8.0", "13000", sm_80.cubin + std::string(8, '\0')), INVALID_IMAGE, "followed by its PTX");

  Gpu gpu{{"DEVICE", "8.0"}};
  CUfunction function;
  const Compiled mixed{sm_80.cubin, compile("extern \"C\" __global__ void produce(int*, int) {}", 80).ptx};
  ok(cuModuleLoadData(&module, mixed.image().data()));
  EXPECT_REFUSED(cuModuleGetFunction(&function, module, "produce"), INVALID_IMAGE, "disagree");
  ok(cuModuleLoadData(&module, sm_80.image().data()));
  EXPECT_REFUSED(cuModuleGetFunction(&function, module, "unknown_form"), INVALID_PTX, "pmevent");
  EXPECT_REFUSED(cuModuleGetFunction(&function, module, "unknown_modifier"), INVALID_PTX, "relu");
}

TEST_F(Hostility, ContextsBelongToThreadsAndProcesses) {
  Gpu gpu{{"DEVICE_COUNT", "2"}};
  CUdeviceptr address;
  std::thread([&] { EXPECT_REFUSED(cuMemAlloc(&address, 4), INVALID_CONTEXT); }).join();
  EXPECT_EXIT(_exit(cuMemAlloc(&address, 4)), testing::ExitedWithCode(CUDA_ERROR_NOT_INITIALIZED), "forked");

  const CUstream stream = gpu.stream();
  address = gpu.allocate(4);
  CUcontext second;
  ok(cuDevicePrimaryCtxRetain(&second, 1));
  ok(cuCtxPushCurrent(second));
  EXPECT_REFUSED(cuStreamSynchronize(stream), INVALID_HANDLE);
  EXPECT_REFUSED(cuMemsetD8Async(address, 0, 4, nullptr), INVALID_VALUE, "no live allocation");
  ok(cuCtxPopCurrent(&second));
  ok(cuDevicePrimaryCtxRelease(1));
}

TEST_F(Hostility, EntryPointsHaveTheirVersionedNames) {
  void* found = nullptr;
  ok(cuGetProcAddress("cuMemAlloc", &found, 12000, 0, nullptr));
  EXPECT_EQ(found, dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
  EXPECT_NE(found, nullptr);
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "cuMemAlloc"), nullptr);
  ok(cuGetProcAddress("cuMemAllocManaged", &found, 12000, 0, nullptr));
  EXPECT_EQ(found, nullptr);

  const uint64_t before = count("cuMemAlloc");
  Gpu().allocate(1);
  EXPECT_EQ(count("cuMemAlloc"), before + 1);
}

}  // namespace
}  // namespace gpusim::test
