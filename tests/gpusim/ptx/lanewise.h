// Makes a Compute from a function of one lane's values.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "machine/code.h"

namespace gpusim::ptx {

template <typename T>
using Lane = std::conditional_t<std::is_floating_point_v<T>, T, std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

template <typename F, typename... Args>
struct Lanewise {
  using Result = std::invoke_result_t<F, Args...>;

  template <size_t... I>
  static void run(void* out, const void* a, const void* b, const void* c, const void* d) {
    const void* const in[] = {a, b, c, d};
    // The output is one of the inputs or apart from them all, so lanes never depend on each other.
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int lane = 0; lane < kLanes; ++lane) {
      const Result result = F{}(static_cast<Args>(static_cast<const Lane<Args>*>(in[I])[lane])...);
      if constexpr (std::is_same_v<Result, bool>) {
        static_cast<uint32_t*>(out)[lane] = result ? ~0u : 0u;
      } else {
        static_cast<Lane<Result>*>(out)[lane] = result;
      }
    }
  }
};

struct LaneFunction {
  Compute compute = nullptr;
  bool wide = false;  // its result
};

template <typename... Args, typename F>
LaneFunction lanewise(F) {
  using L = Lanewise<F, Args...>;
  return []<size_t... I>(std::index_sequence<I...>) {
    return LaneFunction{&L::template run<I...>, sizeof(typename L::Result) == 8};
  }(std::index_sequence_for<Args...>{});
}

}  // namespace gpusim::ptx
