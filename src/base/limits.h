// What Preheat refuses as too large, with ErrorKind::invalid. docs/limits.md lists these for users.
#pragma once

#include <cstdint>

namespace preheat {

inline constexpr int64_t kMostNodes = 1'000'000;
// Protobuf itself stops at 100 messages, and a subgraph takes three.
inline constexpr int kMostNestedGraphs = 30;
inline constexpr int kMostAxes = 64;  // as in NumPy
// The dims, divisions and minima that it takes to write one size or index out. It bounds every recursion over an Expr.
inline constexpr int64_t kMostExprAtoms = 4096;
// How many more elements than all of the model's own weights one constant may have once it is folded and packed.
inline constexpr int64_t kMostFoldedGrowth = int64_t{1} << 28;
inline constexpr int64_t kMostTensorBytes = int64_t{1} << 40;
inline constexpr uint64_t kMostArenaBytes = uint64_t{1} << 40;

}  // namespace preheat
