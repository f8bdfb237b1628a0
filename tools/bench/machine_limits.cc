// Measures what this machine can do at best, for bench.py: `fma THREADS` prints GFLOP/s in f32, and `read THREADS`
// prints GB/s from memory. Each is the best of several trials.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr size_t kLanes = 16;
#elif defined(__AVX__)
constexpr size_t kLanes = 8;
#else
constexpr size_t kLanes = 4;
#endif
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

constexpr int kTrials = 5;
constexpr size_t kReadBytes = size_t{512} << 20;  // a small language model's weights, and far more than a cache

void keep(Vector value) { asm volatile("" : : "m"(value)); }

template <typename Work>
double best_seconds(int threads, Work work) {
  double best = 1e9;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> others;
      for (int thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
      work(0);
    }
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

double fma_gflops(int threads) {
  constexpr int kChains = 12;  // enough to fill two pipes, and few enough for 16 registers
  constexpr int kRounds = 30'000'000;
  const double seconds = best_seconds(threads, [](int thread) {
    const Vector step = Vector{} + 1.0F / static_cast<float>(thread + 3);
    Vector sums[kChains];
#pragma GCC unroll 12
    for (int i = 0; i < kChains; ++i) sums[i] = step + static_cast<float>(i);
    for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * step + step;
    }
#pragma GCC unroll 12
    for (const Vector& sum : sums) keep(sum);
  });
  return 2.0 * kLanes * kChains * kRounds * threads / seconds / 1e9;
}

// Each thread reads its share as `kStreams` runs side by side. Which count feeds a core best depends on its prefetcher.
template <size_t kStreams>
double read_seconds(const Vector* data, int threads) {
  const size_t length = kReadBytes / sizeof(Vector) / threads / kStreams - 5;  // so that runs fall in different sets
  return best_seconds(threads, [=](int thread) {
    const Vector* share = data + thread * kStreams * length;
    Vector sums[kStreams] = {};
    for (size_t i = 0; i < length; ++i) {
#pragma GCC unroll 8
      for (size_t stream = 0; stream < kStreams; ++stream) sums[stream] += share[stream * length + i];
    }
#pragma GCC unroll 8
    for (const Vector& sum : sums) keep(sum);
  });
}

double read_gb_per_second(int threads) {
  void* memory = mmap(nullptr, kReadBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    std::perror("machine_limits");
    std::exit(1);
  }
  madvise(memory, kReadBytes, MADV_HUGEPAGE);
  std::memset(memory, 0x3c, kReadBytes);
  const auto* data = static_cast<const Vector*>(memory);
  const double seconds = std::min({read_seconds<1>(data, threads), read_seconds<2>(data, threads),
                                   read_seconds<4>(data, threads), read_seconds<8>(data, threads)});
  return kReadBytes / seconds / 1e9;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view what = argc == 3 ? argv[1] : "";
  const int threads = argc == 3 ? std::atoi(argv[2]) : 0;
  if ((what != "fma" && what != "read") || threads < 1) {
    std::fputs("usage: machine_limits fma|read THREADS\n", stderr);
    return 2;
  }
  std::printf("%.2f\n", what == "fma" ? fma_gflops(threads) : read_gb_per_second(threads));
}
