// Hand-written programs that run on either device.
#pragma once

#include <string>
#include <vector>

#include "loader/model.h"
#include "sketch.h"

namespace preheat {

// "cpu" is this CPU's own level, and "cuda" is sm_80, which every supported GPU runs.
std::string explicit_target(const std::string& device);

// Compiles one source for each of the program's kernels, and gives the blocks 32 threads.
ProgramImage compile_image(pb::Program program, const std::vector<std::string>& sources);

// Takes x and z, each [n, 4] with n in 0..64, and computes two branches on two streams:
//   y = (x + w) * z^2, where w is a weight
//   tail = the rows of y after the first
// Its launches are "shift", "square", "multiply" and "drop_row".
const ProgramImage& branching_image(const std::string& device);

// Inputs for the branching program, with the outputs that they must give.
struct Sample {
  Sample(int64_t rows, int seed);

  std::vector<TensorView> inputs() const;
  bool matches(std::span<const TensorView> outputs) const;

  int64_t rows;
  std::vector<float> x, z;
};

}  // namespace preheat
