#pragma once

#include <string_view>

#include "cuda/nccl_api.h"
#include "ranks/transfers.h"

namespace preheat {

// NCCL, opened at run time for the life of the process.
struct Nccl {
  // Throws if it is not there.
  Nccl();

#define PREHEAT_DECLARE(name) decltype(&nccl::name) name = nullptr;
  PREHEAT_NCCL_FUNCTIONS(PREHEAT_DECLARE)
#undef PREHEAT_DECLARE

  // Throws unless the call has succeeded or is in progress. `action` completes "NCCL could not ...".
  void check(nccl::Result result, std::string_view action) const;
  // Asks for one transfer among the `members` of `comm`, inside an NCCL group.
  nccl::Result add(const Transfer& transfer, nccl::Comm* comm, int members, CUstream stream) const;
};

// Throws unless NCCL can combine elements of this dtype.
nccl::DataType reducible_type(DType dtype);

}  // namespace preheat
