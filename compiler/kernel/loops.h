#pragma once

#include <vector>

#include "kernel/kernel.h"

namespace preheat {

// Replaces the variables of nested loops, throughout a kernel, by one loop over them all, with the variable `var`.
Loop flatten_loops(Kernel& kernel, std::span<const Loop> loops, int var);

// Flattens each pair of neighbouring loops that every access walks as one.
void coalesce_loops(Kernel& kernel);

}  // namespace preheat
