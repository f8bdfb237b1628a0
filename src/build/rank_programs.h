// From a request to a graph for each stage, and from each stage's compilation to a program for each rank.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "cache/transaction.h"
#include "compile.h"
#include "parallel/parallelize.h"
#include "store.pb.h"

namespace preheat {

parallel::Options parallel_options(const pb::Request& request);

// Records the stage's turns in its program, for `inspect`.
void describe_pipeline(const parallel::Stage& stage, pb::Program& program);

// The kernels of all the stages, each once, with their sources and nothing else.
Compilation merge_kernels(std::span<const Compilation> stages);

// Writes the weights, and returns the programs in the order of their ranks. A pack is made once for all the ranks that
// have it. `progress` is told bytes.
std::vector<pb::Program> write_ranks(std::span<Compilation> stages, Transaction& transaction,
                                     const std::function<void(uint64_t done, uint64_t total)>& progress);

}  // namespace preheat
