// A program's inputs and outputs, as the public API describes them.
#pragma once

#include <string>
#include <vector>

#include "preheat/preheat.h"
#include "program.pb.h"

namespace preheat {

std::vector<TensorInfo> describe_inputs(const pb::Program& program);
std::vector<TensorInfo> describe_outputs(const pb::Program& program);

// "[batch, seq, 384]"
std::string shape_text(const std::vector<Axis>& shape);

}  // namespace preheat
