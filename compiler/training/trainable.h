// Chooses the tensors that a step changes.
#pragma once

#include "ir/names.h"
#include "training/settings.h"

namespace preheat::training {

// A name stands for itself, whatever signs it has.
bool matches_any(const std::vector<std::string>& patterns, const std::string& name);

// Exporters store constants such as 0.5 as initializers too, so a lone * takes none of rank 0.
bool trains_scalar(const Settings& settings, const std::string& name);

// Fills graph.trained with the step's number, the weights that the loss has a gradient in, and the running moments,
// whose next values become outputs.
void mark_trained(Graph& graph, const Names& names, const Settings& settings, NodeId loss,
                  std::vector<std::string>& warnings);

}  // namespace preheat::training
