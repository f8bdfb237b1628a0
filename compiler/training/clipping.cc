#include "training/clipping.h"

#include <algorithm>
#include <set>

#include "ir/collectives.h"
#include "training/loss.h"

namespace preheat::training {
namespace {

// The mesh axes along which ranks have different gradients.
Group find_norm_group(const Graph& graph) {
  std::set<int> axes;
  if (!graph.mesh.axes.empty() && graph.mesh.axes[0].is_stages) axes.insert(0);
  for (const Trained& tensor : graph.trained) {
    for (const Trained::Split& split : tensor.splits) axes.insert(split.mesh_axis);
  }
  return {axes.begin(), axes.end()};
}

// Of the ranks that have the same part of a gradient, only the first counts it.
Tensor global_norm(Builder& builder, int stage, std::span<const Gradient> gradients) {
  const Graph& graph = builder.graph();
  const Group group = find_norm_group(graph);
  std::vector<Tensor> squares = {iota(builder, {1}, 0, DType::f64)};
  for (const auto& [index, gradient] : gradients) {
    const Trained& tensor = graph.trained[index];
    if (tensor.stages[0] != stage) continue;
    std::vector<Expr> guards;
    for (const int axis : group) {
      const bool is_split = std::ranges::count(tensor.splits, axis, &Trained::Split::mesh_axis) > 0;
      if (!is_split && !graph.mesh.axes[axis].is_stages) guards.push_back(-coordinate_on(builder, axis));
    }
    // Rows first, which threads can share, and then few enough terms for f64.
    Tensor rows = gradient * gradient;
    if (rows.rank() > 1)
      rows = rows.sibling(builder.copy(rows.reduce(Op::add, axes_between(1, rows.rank()), false).id()));
    const Tensor sum = rows.cast(DType::f64).reduce(Op::add, axes_between(0, rows.rank()), false);
    squares.push_back(sum.view({1}, {}, guards));
  }
  const Tensor own = concatenate(squares, 0).reduce(Op::add, {0}, false);
  return sqrt(own.sibling(all_reduce(builder, Op::add, own.id(), group)));
}

}  // namespace

void clip_gradients(Builder& builder, int stage, double most, std::span<Gradient> gradients) {
  constexpr double kGuardAgainstZero = 1e-6;  // PyTorch's
  const Tensor norm = global_norm(builder, stage, gradients);
  require_unused(builder.graph().outputs, "gradient_norm", "output");
  builder.output("gradient_norm", norm.cast(DType::f32).id());
  const Tensor scale = minimum(most / (norm + kGuardAgainstZero), 1);
  for (auto& [index, gradient] : gradients) gradient = gradient * scale.cast(gradient.dtype());
}

}  // namespace preheat::training
