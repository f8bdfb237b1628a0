#include "parallel/trained_layouts.h"

#include <algorithm>

namespace preheat::parallel {
namespace {

std::optional<std::vector<Trained::Split>> splits_of(const Layout& layout, int rank, const Mesh& mesh, int micro_axis) {
  std::vector<Trained::Split> splits;
  for (int axis = 0; axis < rank; ++axis) {
    for (const int mesh_axis : splits_along(mesh, layout, axis)) {
      const std::optional<int64_t> run = layout[mesh_axis].run.as_constant();
      if (!run || mesh_axis == micro_axis) return std::nullopt;
      if (mesh.axes[mesh_axis].size > 1) splits.push_back({mesh_axis, axis, *run});
    }
  }
  return splits;
}

}  // namespace

void give_trained_one_layout(Partitioned& partitioned, int micro_axis) {
  if (partitioned.trained_layouts.empty()) return;
  const Graph& graph = partitioned.graph;
  Graph result = graph.without_nodes();
  std::map<int, NodeId> wholes;
  for (const auto& [index, layouts] : partitioned.trained_layouts) {
    Trained& tensor = result.trained[index];
    const auto splits = splits_of(layouts[0], static_cast<int>(tensor.shape.size()), graph.mesh, micro_axis);
    if (layouts.size() == 1 && splits && (splits->empty() || tensor.role == Trained::Role::weight)) {
      tensor.splits = *splits;
      continue;
    }
    wholes[index] = result.add({.op = Op::weight,
                                .dtype = tensor.initial->dtype,
                                .shape = {tensor.shape.begin(), tensor.shape.end()},
                                .data = tensor.initial,
                                .trained = index});
  }
  const NodeId shift = result.size();
  for (Node node : graph.nodes) {
    for (NodeId& operand : node.operands) operand += shift;
    if (wholes.contains(node.trained)) {
      node = {.op = Op::view,
              .dtype = node.dtype,
              .shape = node.shape,
              .operands = {wholes.at(node.trained)},
              .index = node.index.empty() ? axis_vars(node.shape) : node.index};
    }
    result.add(std::move(node));
  }
  for (Port& port : result.inputs) port.node += shift;
  for (Port& port : result.outputs) port.node += shift;
  for (auto& [tag, node] : partitioned.marks) node += shift;
  partitioned.graph = std::move(result);
}

}  // namespace preheat::parallel
