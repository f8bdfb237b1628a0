#pragma once

#include <random>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace preheat {

// Floats in [-1, 1], integers in [-9, 9] (wrapped, if unsigned), and both bools.
Array random_array(DType dtype, std::vector<int64_t> shape, std::mt19937& random);
std::vector<Array> random_inputs(const Graph& graph, std::span<const int64_t> dims, std::mt19937& random);

// Describes the first difference; empty if there is none. Finite floats may differ by `tolerance` times the largest
// expected magnitude or 1, and everything else must be equal.
std::string find_difference(std::span<const Array> expected, std::span<const Array> actual, double tolerance);

}  // namespace preheat
