#pragma once

#include <memory>

#include "base/phases.h"
#include "device/device.h"
#include "serialize/image.h"

namespace preheat {

// Puts the code and weights of a valid image on the GPU with that ordinal. Afterwards only image.program is needed.
std::unique_ptr<LoadedProgram> load_on_cuda(const ProgramImage& image, int ordinal, Phases& phases);

}  // namespace preheat
