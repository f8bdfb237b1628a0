#pragma once

#include <functional>
#include <optional>

#include "ir/builder.h"

namespace preheat {

// Sees a node whose operands are already ids in the new graph, and its own id in the old one. Returns what stands for
// it in the new graph, or nothing to keep it as it is. Nodes that the builder adds inherit its origins.
using Rule = std::function<std::optional<NodeId>(Builder& builder, const Node& node, NodeId old_id)>;

enum class Pinned { stay, are_shown };

// Copies a graph through a rule, in order. Nodes that work in place count as pinned.
Graph rewrite_graph(const Graph& graph, const Rule& rule, Pinned pinned = Pinned::stay);

std::vector<int> merge_origins(const std::vector<int>& a, const std::vector<int>& b);

}  // namespace preheat
