// How each primitive's work can be split.
//
// A node's work has the axes of its result, and then those that it sums over: a reduction's, a product's depth, and
// the axes that a gather looks up. Its layout over those is all that is chosen, and the rest follows from it.
#pragma once

#include <optional>
#include <vector>

#include "parallel/layout.h"

namespace preheat::parallel {

Shape work_shape(const Graph& graph, const Node& node);

inline bool is_summed(const Node& node, const Share& work) { return work.is_split() && work.axis >= node.rank(); }
Share result_share(const Node& node, const Share& work);
Layout result_layout(const Node& node, Layout work);

// What each operand must be for `ranks` ranks to do the work so, with no word between them. Nothing if they cannot.
std::optional<std::vector<Share>> operand_shares(const Graph& graph, const Node& node, const Share& work, int ranks);
// The same on every mesh axis.
std::optional<std::vector<Layout>> operand_layouts(const Graph& graph, const Node& node, const Layout& work);

// The splits of the work that read one operand as it is split.
std::vector<Share> work_that_reads(const Graph& graph, const Node& node, int operand, const Share& split, int ranks);

}  // namespace preheat::parallel
