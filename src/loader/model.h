// Making a Model without a store, for the command line and for tests.
#pragma once

#include "base/phases.h"
#include "preheat/preheat.h"
#include "serialize/image.h"

namespace preheat {

// Validates the image and loads it on its target; `device` is the GPU's ordinal. The program's format version and
// digests are not looked at, and its plan is not verified.
// Ends the phase "code" on the CPU, and "gpu_context", "code" and "weights" on CUDA.
Model load_image(ProgramImage image, int device, Phases& phases);
Model load_image(ProgramImage image, int device = 0);

}  // namespace preheat
