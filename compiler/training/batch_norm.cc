#include "training/batch_norm.h"

#include <algorithm>

#include "ir/collectives.h"
#include "ir/tensor.h"
#include "passes/rewrite.h"

namespace preheat::training {
namespace {

// It may have been scaled since.
bool is_moment(const Graph& graph, NodeId id) {
  while ((graph[id].op == Op::view && graph[id].guards.empty()) || graph[id].op == Op::div || graph[id].op == Op::mul)
    id = graph[id].operands[0];
  return graph[id].op == Op::reduce && graph[id].tag == kBatchMomentTag;
}

}  // namespace

void normalise_by_micro_batch(parallel::Sharded& sharded) {
  Graph& graph = sharded.graph;
  const int micro_axis = static_cast<int>(graph.mesh.axes.size()) - 1;
  const int count = graph.mesh.axes[micro_axis].size;
  const size_t outputs = graph.outputs.size();
  graph.outputs.insert(graph.outputs.end(), sharded.cuts.begin(), sharded.cuts.end());
  const auto estimate = [&](Builder& builder, const Node& node, NodeId) -> std::optional<NodeId> {
    if (node.op != Op::all_reduce || node.axes.back() != micro_axis || !is_moment(builder.graph(), node.operands[0])) {
      return std::nullopt;
    }
    const NodeId own = all_reduce(builder, Op::add, node.operands[0], {node.axes.begin(), node.axes.end() - 1});
    return (Tensor(builder, own) * count).id();
  };
  graph = rewrite_graph(graph, estimate, Pinned::are_shown);
  std::ranges::copy(std::span(graph.outputs).subspan(outputs), sharded.cuts.begin());
  graph.outputs.resize(outputs);

  Builder builder(graph);
  for (Port& output : graph.outputs) {
    if (output.trained < 0) continue;
    const Tensor next(builder, output.node);
    const Tensor sum = next.sibling(all_reduce(builder, Op::add, next.widened().id(), {micro_axis}));
    output.node = (sum / count).cast(next.dtype()).id();
  }
}

}  // namespace preheat::training
