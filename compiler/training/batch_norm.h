#pragma once

#include "parallel/parallelize.h"

namespace preheat::training {

// A micro-batch cannot wait for the later ones, so BatchNormalization takes the moments of each alone, on all its
// ranks. The running moments move once in a step, towards the mean of those.
void normalise_by_micro_batch(parallel::Sharded& sharded);

}  // namespace preheat::training
