#include "toolchain/toolchain.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "base/error.h"
#include "base/file.h"
#include "base/process.h"
#include "compile.h"
#include "toolchain/weight_packs.h"

namespace preheat {
namespace {

std::string build_code(const Toolchain& toolchain, const std::vector<std::string>& sources, pb::Program& program) {
  std::vector<std::string> objects;
  for (const std::string& source : sources) {
    objects.push_back(toolchain.compile(source));
    program.add_kernels();
  }
  return toolchain.link(objects, program);
}

TEST(CCompiler, LinksCodeThatLoadsAndIsTheSameEachTime) {
  const auto toolchain = open_toolchain({.level = host_cpu_level()});
  const std::vector<std::string> sources = {"int twice(int x) { return 2 * x; }",
                                            "double sine(double x) { return __builtin_sin(x); }"};
  pb::Program program;
  const std::string code = build_code(*toolchain, sources, program);
  EXPECT_EQ(code, build_code(*toolchain, sources, program));

  const TemporaryFolder folder;
  write_file(local_file_system(), folder.path_of("code.so"), code);
  void* library = dlopen(folder.path_of("code.so").c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  EXPECT_EQ(reinterpret_cast<int (*)(int)>(dlsym(library, "twice"))(21), 42);
  EXPECT_DOUBLE_EQ(reinterpret_cast<double (*)(double)>(dlsym(library, "sine"))(0.5), std::sin(0.5));
  dlclose(library);

  EXPECT_TRUE(toolchain->link({}, program).starts_with("\177ELF"));
  EXPECT_THROW(toolchain->compile("not C"), Error);
}

TEST(CCompiler, RefusesAnotherArchitecture) {
  const CpuLevel other = host_cpu_level() == CpuLevel::aarch64 ? CpuLevel::x86_64_v3 : CpuLevel::aarch64;
  EXPECT_THROW(open_toolchain({.level = other}), NoToolchain);
}

TEST(Nvrtc, LaysOutModulesAndReportsResources) {
  const auto toolchain = open_toolchain(parse_target("cuda:sm_90"));
  const std::vector<std::string> sources = {R"(extern "C" __global__ void fill(float* y) { y[threadIdx.x] = 1; })",
                                            R"(extern "C" __global__ void flip(float* y) {
                                                 __shared__ float tile[256];
                                                 tile[threadIdx.x] = y[threadIdx.x];
                                                 __syncthreads();
                                                 y[threadIdx.x] = tile[255 - threadIdx.x];
                                               })"};
  pb::Program program;
  const std::string code = build_code(*toolchain, sources, program);
  EXPECT_GE(program.min_driver_version(), 12000);
  EXPECT_EQ(program.kernels(0).static_shared_bytes(), 0);
  EXPECT_EQ(program.kernels(1).static_shared_bytes(), 1024);
  for (const pb::Kernel& kernel : program.kernels()) {
    EXPECT_GT(kernel.registers(), 0);
    EXPECT_EQ(kernel.module_offset() % 16, 0);
    const std::string module = code.substr(kernel.module_offset(), kernel.module_bytes());
    EXPECT_TRUE(module.starts_with("\177ELF"));
    uint64_t ptx_bytes = 0;
    std::memcpy(&ptx_bytes, &module[kernel.cubin_bytes()], 8);
    EXPECT_EQ(kernel.cubin_bytes() + 8 + ptx_bytes, module.size());
    EXPECT_NE(module.find(".target sm_90", kernel.cubin_bytes()), std::string::npos);
    EXPECT_EQ(module.back(), '\0');
  }
  pb::Program again;
  EXPECT_EQ(code, build_code(*toolchain, sources, again));
  EXPECT_THROW(toolchain->compile("not CUDA"), Error);
  EXPECT_THROW(open_toolchain(parse_target("cuda:sm_99")), Error);
}

// Tensor i is filled with the byte i + 1.
Compilation with_weights(const std::vector<size_t>& sizes) {
  Compilation compilation;
  for (int i = 0; i < sizes.size(); ++i) {
    compilation.program.mutable_plan()->add_buffers()->set_max_bytes(sizes[i]);
    compilation.weights.push_back({i, [i, size = sizes[i]](int) { return Bytes::own(std::string(size, i + 1)); }});
  }
  return compilation;
}

TEST(WeightPacks, HoldEachTensorAtItsOffsetForAnyJobCount) {
  std::mt19937 random(1);
  std::vector<size_t> sizes = {0, 9 << 20};
  for (int i = 0; i < 100; ++i) sizes.push_back(random() % 3000);
  Compilation compilation = with_weights(sizes);
  const std::vector<uint64_t> pack_sizes = lay_out_weights(compilation, 8192);

  std::vector<std::string> expected;
  for (const uint64_t size : pack_sizes) {
    EXPECT_TRUE(size <= 8192 || size == sizes[1]);
    expected.emplace_back(size, '\0');
  }
  for (int i = 0; i < sizes.size(); ++i) {
    const pb::Buffer& buffer = compilation.program.plan().buffers(i);
    EXPECT_EQ(buffer.offset() % 256, 0);
    std::string& pack = expected.at(buffer.index());
    ASSERT_TRUE(pack.substr(buffer.offset(), sizes[i]) == std::string(sizes[i], '\0')) << "overlap at " << i;
    pack.replace(buffer.offset(), sizes[i], sizes[i], static_cast<char>(i + 1));
  }
  for (const int jobs : {1, 7}) {
    std::vector<std::string> packs(pack_sizes.size());
    write_weight_packs(
        compilation, pack_sizes, [&](size_t pack, std::string_view piece) { packs[pack] += piece; }, jobs);
    EXPECT_TRUE(packs == expected);
  }
}

TEST(WeightPacks, AFailingTensorStopsEveryThread) {
  Compilation compilation = with_weights(std::vector<size_t>(50, 10));
  compilation.weights[20].make = [](int) -> Bytes { fail(ErrorKind::failed, "no"); };
  const std::vector<uint64_t> pack_sizes = lay_out_weights(compilation);
  EXPECT_THROW(write_weight_packs(compilation, pack_sizes, [](size_t, std::string_view) {}, 4), Error);
}

}  // namespace
}  // namespace preheat
