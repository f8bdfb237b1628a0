#include "passes/analysis.h"

#include <algorithm>

#include "base/limits.h"

namespace preheat {
namespace {

constexpr int64_t kAlwaysSmall = 4096;
// The interpreter does about this many steps a second.
constexpr int64_t kMostFoldingWork = int64_t{1} << 26;
// Each stored constant is worked out from the weights afresh, so a longer recipe could make a chain quadratic.
constexpr int kLongestRecipe = 64;
// Where divisions nest, each further view multiplies the coefficients. This leaves room for strides and positions.
constexpr double kLargestNestedCoefficient = 0x1p32;

struct Growth {
  double coefficient = 1;  // the largest
  int depth = 0;           // of divisions and minima
};

Growth growth_of(std::span<const Expr> exprs) {
  Growth growth;
  for (const Expr& e : exprs) {
    for (const Term& term : e.terms()) {
      growth.coefficient = std::max<double>(growth.coefficient, std::abs(term.coefficient));
      for (const AtomPtr& atom : term.factors) {
        if (atom->kind == Atom::Kind::dim || atom->kind == Atom::Kind::var) continue;
        const Growth inner = growth_of({&atom->a, 1});
        growth = {std::max(growth.coefficient, inner.coefficient), std::max(growth.depth, inner.depth + 1)};
      }
    }
  }
  return growth;
}

}  // namespace

int64_t complexity(std::span<const Expr> exprs) {
  int64_t total = 0;
  for (const Expr& e : exprs) total += complexity(e);
  return total;
}

bool can_compose(const Node& view, std::span<const Expr> index) {
  const Growth outer = growth_of(view.index);
  const Growth inner = growth_of(index);
  if (outer.depth + inner.depth > 2 && outer.coefficient * inner.coefficient > kLargestNestedCoefficient) return false;

  int64_t atoms = 0;
  const auto count = [&](const Atom& symbol) {
    atoms += 1 + (symbol.kind == Atom::Kind::var ? complexity(index[symbol.id]) : 0);
  };
  for (const Expr& e : view.index) for_each_symbol(e, count);
  for (const Expr& e : view.guards) for_each_symbol(e, count);
  return atoms <= kMostExprAtoms / 4;
}

int64_t most_elements(const Shape& shape) {
  Expr count = 1;
  for (const Expr& extent : shape) count *= std::max<int64_t>(bounds(extent).high, 0);
  return std::clamp<int64_t>(bounds(product(shape)).high, 0, count.constant_term());
}

std::vector<std::vector<NodeId>> find_users(const Graph& graph) {
  std::vector<std::vector<NodeId>> users(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) {
      if (users[operand].empty() || users[operand].back() != id) users[operand].push_back(id);
    }
  }
  return users;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.size());
  for (const Node& node : graph.nodes) {
    for (const NodeId operand : node.operands) ++uses[operand];
  }
  for (const Port& output : graph.outputs) ++uses[output.node];
  return uses;
}

std::vector<NodeId> find_loops(const Graph& graph) {
  std::vector<NodeId> loops;
  std::vector<NodeId> open = {-1};
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::loop) open.push_back(id);
    loops.push_back(open.back());
    if (graph[id].op == Op::repeat) open.pop_back();
  }
  return loops;
}

bool is_static(const Node& node) {
  if (node.op == Op::weight) return true;  // a rank's part of one is as fixed as the whole
  return std::ranges::none_of(node.shape, uses_any_dim) && std::ranges::none_of(node.index, uses_any_dim) &&
         std::ranges::none_of(node.guards, uses_any_dim) &&
         std::ranges::none_of(node.windows, uses_any_dim, &Window::pad);
}

bool is_reshape(const Graph& graph, const Node& view) {
  if (view.op != Op::view || !view.guards.empty()) return false;
  const Shape& source = graph[view.operands[0]].shape;
  return product(source) == product(view.shape) &&
         flatten_index(view.index, source) == flatten_index(axis_vars(view.shape), view.shape);
}

int64_t ConstantAnalysis::held_elements(NodeId id) {
  while (std::ssize(held_) <= id) {
    const Node& node = graph_.nodes[held_.size()];
    if (node.data) data_elements_ += node.data->size();
    int length = 0;
    for (const NodeId operand : node.operands) length = std::max(length, recipe_lengths_[operand] + 1);
    recipe_lengths_.push_back(length);
    held_.push_back(length > kLongestRecipe ? -1 : analyse(node));
  }
  return held_[id];
}

int64_t ConstantAnalysis::analyse(const Node& node) const {
  if (is_pinned(node.op) || !is_static(node) || node.trained >= 0) return -1;
  const int64_t elements = most_elements(node.shape);
  if (node.data) return std::max<int64_t>(elements, 1);
  int64_t held = 0;
  for (const NodeId operand : node.operands) {
    if (held_[operand] < 0) return -1;
    held += held_[operand];
  }
  held = std::min(held, std::max(data_elements_, kAlwaysSmall));  // a value that is used twice holds no more
  // The interpreter makes every operand in full, even one that is only sliced or gathered from.
  for (const NodeId operand : node.operands) {
    if (most_elements(graph_[operand].shape) > std::max(held, kMostFoldingWork)) return -1;
  }
  if (node.op == Op::view || node.operands.empty()) return std::min(held, std::max<int64_t>(elements, 1));

  if (is_contraction(node.op)) {
    const int64_t read = most_elements(graph_[node.operands.back()].shape);
    const int64_t columns = (node.op == Op::conv ? node.shape[1] : node.shape.back()).constant_term();
    if (read / std::max<int64_t>(columns, 1) > kMostFoldingWork / std::max<int64_t>(elements, 1)) return -1;
  }
  if (elements > std::max(held, kAlwaysSmall)) return -1;
  return held == 0 ? 0 : std::max<int64_t>(elements, 1);
}

}  // namespace preheat
