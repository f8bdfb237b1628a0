#include "passes/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace preheat {
namespace {

std::optional<NodeId> simplify_view(Builder& builder, const Node& view) {
  if (view.op != Op::view) return std::nullopt;
  const Node source = builder[view.operands[0]];
  const bool guarded = !view.guards.empty();

  if (source.op == Op::splat && (!guarded || source.value == view.value)) {
    return builder.splat(view.dtype, view.shape, source.value);
  }
  const bool joins = source.op == Op::view ? !guarded || source.guards.empty() || source.value == view.value
                                           : source.op == Op::iota && !guarded;
  if (joins && can_compose(source, view.index)) {
    std::vector<Expr> index = substitute_all(source.index, view.index);
    std::vector<Expr> guards = view.guards;
    for (const Expr& guard : source.guards) guards.push_back(substitute(guard, view.index));
    if (complexity(index) + complexity(guards) <= kMostIndexComplexity) {
      builder.set_origins(merge_origins(source.origins, view.origins));
      if (source.op == Op::iota) return builder.iota(view.shape, index[0]);
      return builder.view(source.operands[0], view.shape, std::move(index), std::move(guards),
                          guarded ? view.value : source.value);
    }
  }
  return builder.view(view.operands[0], view.shape, view.index, view.guards, view.value);
}

}  // namespace

Graph simplify_views(const Graph& graph) {
  // Joining leaves a chain's inner views unused, and those have the longest indices.
  const std::vector<int> uses = count_uses(graph);
  return rewrite_graph(graph, [&](Builder& builder, const Node& node, NodeId old_id) {
    return uses[old_id] > 0 ? simplify_view(builder, node) : std::nullopt;
  });
}

}  // namespace preheat
