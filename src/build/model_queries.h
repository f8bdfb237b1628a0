// What can be learnt from a model without compiling it. build/api.h describes both.
#pragma once

#include "build/api.h"
#include "build/source_model.h"

namespace preheat {

ProgramOptions fit_to_inputs(const SourceModel& model, const ProgramOptions& options,
                             std::span<const TensorView> inputs);

ModelSummary summarize(const SourceModel& model);

}  // namespace preheat
