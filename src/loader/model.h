// Making a Model without a store, for the command line and for tests.
#pragma once

#include "base/phases.h"
#include "device/device.h"
#include "loader/signature.h"
#include "preheat/preheat.h"
#include "serialize/image.h"

namespace preheat {

struct Model::Impl {
  std::vector<std::shared_ptr<const Impl>> lenders;
  ProgramImage image;
  Signature signature;
  std::unique_ptr<LoadedProgram> loaded;
  MpiJob* job = nullptr;  // where the program is one of several ranks
};

// Validates the image and loads it on its target; `device` is the GPU's ordinal. The program's format version and
// digests are not looked at, and its plan is not verified.
// Ends the phase "code" on the CPU, and "gpu_context", "code" and "weights" on CUDA.
Model load_image(ProgramImage image, int device, Phases& phases);
Model load_image(ProgramImage image, int device = 0);
// The same, for a caller that wants more than the public API. It shares the weights that lenders on that device have.
// A rank waits that many seconds for the others, and also ends the phase "ranks".
std::shared_ptr<const Model::Impl> load_impl(ProgramImage image, int device, int64_t rank_timeout, Phases& phases,
                                             std::vector<std::shared_ptr<const Model::Impl>> lenders = {});

inline const pb::Program& program_of(const Model::Impl& model) { return model.image.program; }
// Runs twice in a context of its own, without a CUDA graph, and times the launches of the second run.
std::vector<LaunchTime> trace_run(const Model::Impl& model, int threads, std::span<const TensorView> inputs);

}  // namespace preheat
