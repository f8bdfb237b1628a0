#pragma once

#include "preheat/dtype.h"
#include "program.pb.h"
#include "ranks/mpi.h"

namespace preheat {

// Combines elements as the graph's primitives do. MPI's own operations know no 16-bit float, and promise neither that
// NaN wins a minimum nor that integers wrap.
mpi::UserFunction* reduction_function(DType dtype, pb::Collective::Reduction reduction);

}  // namespace preheat
