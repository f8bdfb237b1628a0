#pragma once

#include <vector>

#include "ir/graph.h"

namespace preheat {

// Index expressions can double with each reshape that does not cancel. Past this many atoms, a value is stored instead.
constexpr int64_t kMostIndexComplexity = 200;

int64_t complexity(std::span<const Expr> exprs);
// Whether a view's index and guards can be read at `index` without coming near the limit on one expression.
bool can_compose(const Node& view, std::span<const Expr> index);

// The most elements that a shape can have.
int64_t most_elements(const Shape& shape);

// The users of each node, once each and in order.
std::vector<std::vector<NodeId>> find_users(const Graph& graph);
// How many operands and graph outputs each node is.
std::vector<int> count_uses(const Graph& graph);
// The innermost loop that each node is in, or -1.
std::vector<NodeId> find_loops(const Graph& graph);

// Whether the node's shape and attributes are free of dims.
bool is_static(const Node& node);
// Whether a view keeps every element at its row-major position.
bool is_reshape(const Graph& graph, const Node& view);

// Finds the nodes that are worth evaluating when the weights are written: those that need no input and no dim, and
// neither outgrow the data that they come from nor take long. It follows a graph as it grows.
class ConstantAnalysis {
 public:
  explicit ConstantAnalysis(const Graph& graph) : graph_(graph) {}

  bool is_constant(NodeId id) { return held_elements(id) >= 0; }
  // Constant, and derived from a weight or a table.
  bool holds_data(NodeId id) { return held_elements(id) > 0; }

 private:
  // The elements of data behind a constant node; -1 for any other.
  int64_t held_elements(NodeId id);
  int64_t analyse(const Node& node) const;

  const Graph& graph_;
  std::vector<int64_t> held_;
  std::vector<int> recipe_lengths_;  // the longest path to each node
  int64_t data_elements_ = 0;        // of the weights and tables so far
};

}  // namespace preheat
