// What the commands know of training: its flags, and what they say of a program that trains.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "cache/request.h"
#include "cli/arguments.h"
#include "cli/json.h"
#include "program.pb.h"
#include "tensor_files/tensor_files.h"

namespace preheat::cli {

// For ProgramOptions::training.
std::string parse_training(const Arguments& arguments);

HostTensor learning_rate_input(float value);

// Before the model is built or a step is taken, so that a slip costs neither.
void require_checkpoint_files(const Arguments& arguments);
// Refuses the flags that only a training program takes, unless it is one.
void require_flags_to_fit(const Arguments& arguments, const pb::Program& program);

// Among a step's outputs.
std::optional<double> find_loss(const pb::Request& request, std::span<const TensorView> outputs);

// Null unless it trains.
Json training_json(const pb::Request& request, const pb::Program& program);
// "3 weights; a step changes 10 tensors, of 1.2 MiB"
std::string describe_trained(const pb::Program& program);

}  // namespace preheat::cli
