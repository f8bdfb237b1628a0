// Takes training steps in the interpreter.
#pragma once

#include <map>

#include "specimens.h"
#include "training/step.h"

namespace preheat::training {

// With every float as f64, every weight trainable under the name "wN", and the output "loss": the mean of the sines of
// the outputs, each at another phase. `moves_inputs` adds a weight that changes each float input too.
parallel::Specimen lesson_from(const parallel::Specimen& specimen, bool moves_inputs = false);

// SGD with momentum, whose moments after one step are the gradients.
Settings plain_settings();

parallel::Job step_of(const parallel::Specimen& lesson, parallel::Options options = {},
                      const Settings& settings = plain_settings());

// The outputs and the trained tensors that each rank has after one step.
using Results = std::map<std::string, Array>;
std::vector<Results> take_step(const parallel::Job& job, std::vector<Array> inputs);

// How any rank's results differ from its part of those of a step on one device; empty if they do not.
std::string find_step_difference(const parallel::Specimen& lesson, const parallel::Options& options,
                                 const std::vector<int64_t>& dims, const Settings& settings = plain_settings());

}  // namespace preheat::training
