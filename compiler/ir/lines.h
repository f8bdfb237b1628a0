#pragma once

#include <span>

#include "ir/graph.h"

namespace preheat {

// What the line primitives mean, for the interpreter.
Array evaluate_lines(const Node& node, std::span<const Array> operands, std::span<const int64_t> dims);

}  // namespace preheat
