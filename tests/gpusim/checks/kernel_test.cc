// Correct kernels, which must give the same results on the simulator and on a GPU.
#include <algorithm>
#include <bit>
#include <numeric>
#include <random>

#include "harness.h"

namespace gpusim::test {
namespace {

const char* const kSource =
#include "kernels.cuh.inc"
    ;

// Small enough that every sum of products is exact, in any order and in any of the types.
std::vector<float> small_integers(size_t count) {
  std::mt19937 random(count);
  std::vector<float> values(count);
  for (float& value : values) value = int(random() % 31) - 15;
  return values;
}

std::vector<float> product(const std::vector<float>& a, const std::vector<float>& b) {
  const size_t depth = a.size() / 16;
  std::vector<float> c(16 * 8);
  for (size_t i = 0; i < c.size(); ++i) {
    for (size_t k = 0; k < depth; ++k) c[i] += a[i / 8 * depth + k] * b[k * 8 + i % 8];
  }
  return c;
}

TEST(Kernels, EveryThreadOfAGridRunsOnce) {
  Gpu gpu;
  std::vector<int> wanted;
  for (int block = 0; block < 24; ++block) {
    for (int thread = 0; thread < 45; ++thread) {
      wanted.push_back(block / 12 * 10000 + block / 4 % 3 * 1000 + block % 4 * 100 + thread);
    }
  }
  const CUdeviceptr out = gpu.allocate(wanted.size() * sizeof(int));
  ok(launch(gpu.function(kSource, "positions"), {{4, 3, 2}, 45}, {out}));
  EXPECT_EQ(gpu.download<int>(out, wanted.size()), wanted);
}

TEST(Kernels, LanesMeetAgainAfterDiverging) {
  Gpu gpu;
  std::vector<int> steps(96), wanted;
  for (int i = 0; i < 96; ++i) {
    for (unsigned n = i + 1; n != 1; ++steps[i]) n = n % 2 ? 3 * n + 1 : n / 2;
  }
  for (int i = 0; i < 96; ++i) {
    unsigned odd = 0;
    const auto warp = steps.begin() + i / 32 * 32;
    for (int lane = 0; lane < 32; ++lane) odd |= unsigned(warp[lane] % 2) << lane;
    const auto [least, most] = std::minmax_element(warp, warp + 32);
    wanted.insert(wanted.end(), {steps[i ^ 5], steps[i % 8 >= 3 ? i - 3 : i], steps[i % 16 < 13 ? i + 3 : i],
                                 steps[i / 4 * 4 + 1], int(odd), (*most > 115) + 2 * (*least > 3)});
  }
  const CUdeviceptr out = gpu.allocate(wanted.size() * sizeof(int));
  ok(launch(gpu.function(kSource, "collatz"), {.threads = 96}, {out}));
  EXPECT_EQ(gpu.download<int>(out, wanted.size()), wanted);
}

TEST(Kernels, GenericPointersReachEverySpace) {
  Gpu gpu;
  const std::vector<int> primes{2, 3, 5, 7, 11, 13, 17, -19}, in{50, 51, 52, 53, 54, 55, 56, 57};
  std::vector<int> wanted;
  for (int i = 0; i < 32; ++i) wanted.push_back(i % 3 == 0 ? primes[(i / 4 + i) % 8] : (i % 3 == 1 ? 100 : 50) + i / 4);
  const CUdeviceptr out = gpu.allocate(32 * sizeof(int));
  ok(launch(gpu.function(kSource, "spaces"), {}, {out, gpu.upload(in)}));
  EXPECT_EQ(gpu.download<int>(out, 32), wanted);
}

TEST(Kernels, BlocksReduceThroughSharedMemory) {
  Gpu gpu;
  constexpr size_t kRows = 5, kQuads = 333;
  const std::vector<float> in = small_integers(kRows * kQuads * 4);
  std::vector<float> wanted(kRows);
  for (size_t i = 0; i < in.size(); ++i) wanted[i / (kQuads * 4)] += in[i] * (i % 4 + 1);
  const CUdeviceptr out = gpu.allocate(kRows * sizeof(float));
  ok(launch(gpu.function(kSource, "row_sums"), {{kRows, 1, 1}, 256, 32}, {out, gpu.upload(in), kQuads}));
  EXPECT_EQ(gpu.download<float>(out, kRows), wanted);
}

TEST(Kernels, AsynchronousCopiesFillWithZeros) {
  Gpu gpu;
  std::vector<char> in(32), wanted;
  std::iota(in.begin(), in.end(), 1);
  for (int i = 0; i < 32 * 32; ++i)
    wanted.push_back(i % 32 < i / 32 % 17 || (i % 32 >= 16 && i % 32 < 28) ? in[i % 32] : 0);
  const CUdeviceptr out = gpu.allocate(wanted.size());
  ok(launch(gpu.function(kSource, "zero_fill"), {}, {out, gpu.upload(in)}));
  EXPECT_EQ(gpu.download<char>(out, wanted.size()), wanted);
}

TEST(Kernels, TensorCoresMultiplyHalves) {
  constexpr size_t kSteps = 5;
  const std::vector<float> a = small_integers(16 * 16 * kSteps), b = small_integers(16 * kSteps * 8);
  for (const bool is_bf16 : {false, true}) {
    Gpu gpu;
    const auto upload_halves = [&](const std::vector<float>& values) {
      std::vector<uint16_t> halves;
      for (const float value : values) {
        const auto bits = std::bit_cast<uint32_t>(is_bf16 ? value : value * 0x1p-112f);
        halves.push_back(is_bf16 ? bits >> 16 : (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff));
      }
      return gpu.upload(halves);
    };
    const CUdeviceptr out = gpu.allocate(128 * sizeof(float));
    ok(launch(gpu.function(kSource, "half_product"), {}, {out, upload_halves(a), upload_halves(b), kSteps, is_bf16}));
    EXPECT_EQ(gpu.download<float>(out, 128), product(a, b));
  }
}

TEST(Kernels, TensorCoresMultiplyTf32) {
  Gpu gpu;
  const std::vector<float> a = small_integers(16 * 8), b = small_integers(8 * 8);
  const CUdeviceptr out = gpu.allocate(128 * sizeof(float));
  ok(launch(gpu.function(kSource, "tf32_product"), {}, {out, gpu.upload(a), gpu.upload(b)}));
  EXPECT_EQ(gpu.download<float>(out, 128), product(a, b));
}

}  // namespace
}  // namespace gpusim::test
