#pragma once

#include "ir/graph.h"
#include "training/settings.h"

namespace preheat::training {

// Returns the loss's place among the outputs. One that the model does not give itself is added as the output `loss`,
// with the input that holds its target.
int add_loss(Graph& graph, const Loss& loss);

// Refuses a name that the step needs for one of its own inputs or outputs.
void require_unused(const std::vector<Port>& ports, std::string_view name, std::string_view kind);

}  // namespace preheat::training
