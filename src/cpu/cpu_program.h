#pragma once

#include <memory>

#include "base/phases.h"
#include "device/device.h"
#include "serialize/image.h"

namespace preheat {

// Loads the code of a valid image. The weights stay where they are, and no page of them is touched.
std::unique_ptr<LoadedProgram> load_on_cpu(const ProgramImage& image, Phases& phases);

}  // namespace preheat
