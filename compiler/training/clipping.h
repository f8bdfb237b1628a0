#pragma once

#include <span>
#include <utility>

#include "ir/tensor.h"

namespace preheat::training {

// A weight's place in Graph::trained, and the rank's part of its whole gradient.
using Gradient = std::pair<int, Tensor>;

// Scales one stage's gradients so that the norm of the whole job's is at most `most`. The norm that they had becomes
// the output `gradient_norm`.
void clip_gradients(Builder& builder, int stage, double most, std::span<Gradient> gradients);

}  // namespace preheat::training
