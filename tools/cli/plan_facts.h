// What `build` and `inspect` say of a plan's states, loops and CPU segments.
#pragma once

#include <string>
#include <vector>

#include "cli/json.h"
#include "program.pb.h"

namespace preheat::cli {

// The names of the ONNX nodes behind a launch.
std::vector<std::string> nodes_of(const pb::Program& program, const pb::Launch& launch);
// Those behind launches first..end-1, each once.
std::vector<std::string> nodes_of(const pb::Program& program, uint32_t first, uint32_t end);

Json states_json(const pb::Program& program);
Json loops_json(const pb::Program& program);
Json segments_json(const pb::Program& program);

// A sentence for each thing that makes the program slower than its user may expect.
std::vector<std::string> costs_of(const pb::Program& program);

}  // namespace preheat::cli
