#include <cmath>

#include "passes/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace preheat {
namespace {

// A scale beyond this may be what keeps the sums within the range of f32.
constexpr double kLargestScale = 256;

bool is_modest_scale(const Node& node) {
  return node.op == Op::splat && node.value.real() >= 1 / kLargestScale && node.value.real() <= kLargestScale;
}

}  // namespace

Graph hoist_scales(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  ConstantAnalysis constants(graph);
  return rewrite_graph(graph, [&](Builder& builder, Node matmul, NodeId old_id) -> std::optional<NodeId> {
    if (matmul.op != Op::matmul || matmul.dtype != DType::f32) return std::nullopt;
    const NodeId old_view = graph[old_id].operands[1];
    if (graph[old_view].op != Op::view || !graph[old_view].guards.empty() || uses[old_view] > 1) return std::nullopt;
    const NodeId old_scaled = graph[old_view].operands[0];
    if (graph[old_scaled].op != Op::mul || uses[old_scaled] > 1 || constants.is_constant(old_scaled))
      return std::nullopt;

    Node view = builder[matmul.operands[1]];
    const std::vector<NodeId> factors = builder[view.operands[0]].operands;
    const int side = is_modest_scale(builder[factors[0]]) ? 0 : 1;
    if (!is_modest_scale(builder[factors[side]])) return std::nullopt;
    builder.set_origins(builder[view.operands[0]].origins);
    view.operands = {factors[1 - side]};
    matmul.operands[1] = builder.add(std::move(view));
    const NodeId product = builder.add(std::move(matmul));
    return builder.scalar(Op::mul, {product, builder.like(product, builder[factors[side]].value.real())});
  });
}

}  // namespace preheat
