#pragma once

#include <span>

#include "parallel/parallelize.h"
#include "training/settings.h"

namespace preheat::training {

// Completes the step of each stage: trained tensors become variables, and the terms of each gradient are added up,
// summed over the ranks, clipped and given to the optimizer.
void add_updates(std::span<parallel::Stage> stages, const Settings& settings);

}  // namespace preheat::training
