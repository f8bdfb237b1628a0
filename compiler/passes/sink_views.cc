#include <algorithm>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace preheat {
namespace {

bool is_plain_view(const Node& node) { return node.op == Op::view && node.guards.empty(); }

// The same value at every position.
bool is_uniform(const Node& node) {
  return node.op == Op::splat || (is_plain_view(node) && std::ranges::all_of(node.index, &Expr::is_constant));
}

// f(view(a), view(b)) = view(f(a, b)) where the views are alike. The work then joins whatever produced a and b, and
// for a broadcast there is less of it.
std::optional<NodeId> sink(Builder& builder, const Node& node, NodeId /*old_id*/) {
  if (!is_scalar_op(node.op)) return std::nullopt;
  const auto varying = std::ranges::find_if(node.operands, [&](NodeId x) { return !is_uniform(builder[x]); });
  if (varying == node.operands.end() || !is_plain_view(builder[*varying])) return std::nullopt;
  if (builder[builder[*varying].operands[0]].in_place) return std::nullopt;  // not all of it may be written
  const std::vector<Expr> index = builder[*varying].index;
  const Shape source_shape = builder.shape(builder[*varying].operands[0]);
  const auto fits = [&](NodeId id) {
    const Node& x = builder[id];
    return is_uniform(x) || (is_plain_view(x) && x.index == index && builder[x.operands[0]].shape == source_shape);
  };
  if (!std::ranges::all_of(node.operands, fits)) return std::nullopt;
  if (is_at_most(product(source_shape), product(node.shape)) != Answer::yes) return std::nullopt;

  Node moved = node;
  moved.shape = source_shape;
  std::vector<int> view_origins;
  for (NodeId& id : moved.operands) {
    const Node x = builder[id];
    if (x.op == Op::splat) {
      id = builder.splat(x.dtype, source_shape, x.value);
    } else if (is_uniform(x)) {
      id = builder.view(x.operands[0], source_shape, x.index);
    } else {
      id = x.operands[0];
      view_origins = x.origins;
    }
  }
  const NodeId result = builder.add(std::move(moved));
  builder.set_origins(std::move(view_origins));
  return builder.view(result, node.shape, index);
}

}  // namespace

Graph sink_views(const Graph& graph) { return rewrite_graph(graph, sink); }

}  // namespace preheat
