#pragma once

#include "base/target.h"
#include "kernel/kernel.h"
#include "kernel/source_writer.h"

namespace preheat {

// CUDA C++ for one kernel, the same for every architecture from sm_80. It may repack the kernel's constant parameters.
KernelCode generate_cuda(Kernel& kernel, Precision precision);

}  // namespace preheat
