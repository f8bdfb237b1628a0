#pragma once

#include <span>
#include <vector>

#include "kernel/kernel.h"

namespace preheat {

// Makes one kernel of many that differ only in where they read, as the trips of an unrolled loop do. What differs
// becomes new dims, numbered from `first_free_dim`. Returns the values of those for each kernel.
std::vector<std::vector<Expr>> share_kernels(std::span<Kernel> kernels, int first_free_dim);

}  // namespace preheat
