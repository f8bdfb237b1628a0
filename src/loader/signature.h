// A program's inputs and outputs, as the public API describes them.
#pragma once

#include <string>
#include <vector>

#include "preheat/preheat.h"
#include "program.pb.h"

namespace preheat {

std::vector<TensorInfo> describe_inputs(const pb::Program& program);
std::vector<TensorInfo> describe_outputs(const pb::Program& program);

// As a caller sees it: neither end of a state is among the inputs or the outputs.
struct Signature {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> states;
  std::vector<int> output_indices;  // in the program, which also counts the states
  bool trains = false;
};
Signature describe_signature(const pb::Program& program);

// "[batch, seq, 384]"
std::string shape_text(const std::vector<Axis>& shape);

}  // namespace preheat
