// Decides every node's work: from the plan's tensors, from its strategy, from the neighbours, and from the batch.
#pragma once

#include <string>
#include <vector>

#include "parallel/marks.h"
#include "parallel/propagation.h"

namespace preheat::parallel {

// Raises the units of the dims that the marks and the batch split. `micro_axis` is a mesh axis that splits the batch
// into micro-batches, or -1.
void make_divisible(Graph& graph, const Plan& plan, const std::vector<Mark>& marks, int micro_axis);

// The work of the products, convolutions and gathers, for a plan that has no `nodes`.
WrittenLayouts choose_strategy(const Graph& graph, const Plan& plan, const std::vector<Mark>& marks, int micro_axis,
                               std::vector<std::string>& warnings);

// For a plan that has them. Every build ends here, so one from an exported strategy gives the same programs.
Propagation follow_strategy(const Graph& graph, const Plan& plan, const std::vector<Mark>& marks, int micro_axis,
                            std::vector<std::string>& warnings);

}  // namespace preheat::parallel
