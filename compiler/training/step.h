// Turns a model into a whole training step, before fusion. The rest of the compiler sees only variables and updates.
#pragma once

#include "parallel/parallelize.h"
#include "training/settings.h"

namespace preheat::training {

// The graph must have been imported for training. What cannot be done as asked throws ErrorKind::invalid.
parallel::Job make_step(Graph graph, const Names& names, const Settings& settings, parallel::Options options,
                        const PassObserver& observe = {});

}  // namespace preheat::training
