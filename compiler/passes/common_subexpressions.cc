#include <algorithm>
#include <map>
#include <tuple>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace preheat {
namespace {

// Everything that decides a node's value, in a form that sorts.
using Key = std::tuple<std::vector<int64_t>, std::vector<Expr>, std::string_view>;

Key key_of(const Node& node) {
  std::vector<int64_t> numbers = {static_cast<int64_t>(node.op),
                                  static_cast<int64_t>(node.dtype),
                                  static_cast<int64_t>(node.combine),
                                  node.value.integer(),
                                  node.groups,
                                  node.tag,
                                  node.rank(),
                                  std::ssize(node.index),
                                  std::ssize(node.axes)};
  numbers.insert(numbers.end(), node.axes.begin(), node.axes.end());
  numbers.insert(numbers.end(), node.operands.begin(), node.operands.end());
  if (traits_of(node.op).commutative) std::sort(numbers.end() - 2, numbers.end());

  std::vector<Expr> exprs = node.shape;
  exprs.push_back(node.condition);
  exprs.insert(exprs.end(), node.index.begin(), node.index.end());
  exprs.insert(exprs.end(), node.guards.begin(), node.guards.end());
  for (const Window& window : node.windows) exprs.insert(exprs.end(), {window.stride, window.dilation, window.pad});
  return {std::move(numbers), std::move(exprs), node.op == Op::table ? node.data->bytes.view : std::string_view()};
}

}  // namespace

Graph merge_common_subexpressions(const Graph& graph) {
  std::map<Key, NodeId> seen;
  return rewrite_graph(graph, [&](Builder& builder, const Node& node, NodeId) -> std::optional<NodeId> {
    if (node.op == Op::weight) return std::nullopt;
    const auto [found, is_new] = seen.try_emplace(key_of(node), builder.graph().size());
    return is_new ? std::nullopt : std::optional(found->second);
  });
}

}  // namespace preheat
