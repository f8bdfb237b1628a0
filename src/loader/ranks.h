// Loading and running a program that is one rank of a job.
#pragma once

#include <functional>

#include "loader/binder.h"
#include "loader/model.h"
#include "ranks/job.h"

namespace preheat {

// `what` completes "rank 1 ...".
Intent intend(const std::string& what);

// The GPU for a program. A rank that was given none but the default takes the one that its number on its machine picks
// among those that it can see.
int choose_gpu(const pb::Program& program, int requested);

// Joins the job, runs `load`, and connects the loaded program to its groups. It fails on every rank or on none.
void load_as_rank(Model::Impl& model, int64_t timeout_seconds, Phases& phases, const std::function<void()>& load);

// Binds on every rank, and refuses the call on all of them unless all take it, with the same inputs. `is_on_gpu` goes
// by `inputs`, or is empty. The caller has the job's turn.
Call bind_as_rank(const Model::Impl& model, Binder& binder, std::span<const TensorView> inputs,
                  std::span<const TensorView> held, std::span<const char> is_on_gpu);

// Unlike the wait at the process's exit, it has a deadline.
void wait_for_other_ranks(const Model::Impl& model);

}  // namespace preheat
