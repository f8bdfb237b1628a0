#pragma once

#include "cache/lookup.h"
#include "cli/arguments.h"

namespace preheat::cli {

// `preheat inspect` of a model that has no stored variant: what it takes, and a command that builds it.
void inspect_unbuilt_model(const Cache& cache, const Arguments& arguments, const ProgramOptions& options);

}  // namespace preheat::cli
