// Checks that a program's indices, sizes and offsets stay inside what they point into. Both throw ErrorKind::corrupt.
// Whether its launches race is a question for the plan verifier.
#pragma once

#include "serialize/image.h"

namespace preheat {

// Against the blobs that the program names.
void validate_program(const pb::Program& program);

// Against the blobs in the image, and with the framing of each CUDA module.
void validate_image(const ProgramImage& image);

}  // namespace preheat
