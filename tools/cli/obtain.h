#pragma once

#include <span>

#include "build/api.h"
#include "cache/image.h"
#include "cache/request.h"
#include "cli/arguments.h"

namespace preheat::cli {

struct Obtained {
  bool hit = true;
  StoredVariant stored;  // with only its request, if the store could not be written
  ProgramImage image;
  std::optional<ModelSummary> unbuilt;  // under `preheat obtain`, a model whose build must wait for its inputs
  int64_t rank_timeout = 0;             // of the settings
};

// The options that made a variant which fits these, so that building with them gives that very one.
ProgramOptions options_behind(const pb::Request& request, const ProgramOptions& given,
                              std::span<const TensorView> inputs);

// The program for `preheat run`: from the store, else from the remote. Where the reference is a model and building is
// allowed, it is built or repaired otherwise.
Obtained obtain_program(const Arguments& arguments, const ProgramOptions& options, std::span<const TensorView> inputs,
                        Phases& phases);

}  // namespace preheat::cli
