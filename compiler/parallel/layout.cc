#include "parallel/layout.h"

#include <algorithm>

#include "base/limits.h"
#include "passes/analysis.h"

namespace preheat::parallel {
namespace {

bool is_along(const Share& share, int axis) { return share.is_split() && share.axis == axis; }

bool deals_rounds_of(const Share& outer, const Share& inner, int inner_ranks) {
  return exact_quotient(outer.run, inner.run * inner_ranks).has_value();
}

}  // namespace

std::optional<Expr> exact_quotient(const Expr& a, const Expr& divisor) {
  if (divisor == 0 || !is_nonnegative(divisor)) return std::nullopt;
  Expr quotient = floor_div(a, divisor);
  return quotient * divisor == a ? std::optional(quotient) : std::nullopt;
}

bool can_nest(const Share& a, int a_ranks, const Share& b, int b_ranks) {
  return !a.is_split() || !is_along(b, a.axis) || deals_rounds_of(a, b, b_ranks) || deals_rounds_of(b, a, a_ranks);
}

bool fits(const Shape& shape, const Mesh& mesh, const Layout& layout, int mesh_axis, const Share& share) {
  if (!share.is_split()) return true;
  const int ranks = mesh.axes[mesh_axis].size;
  for (int other = 0; other < std::ssize(layout); ++other) {
    if (other != mesh_axis && !can_nest(share, ranks, layout[other], mesh.axes[other].size)) return false;
  }
  return exact_quotient(shape[share.axis], share.run * ranks).has_value();
}

std::vector<int> splits_along(const Mesh& mesh, const Layout& layout, int axis) {
  std::vector<int> splits;
  for (int mesh_axis = 0; mesh_axis < std::ssize(layout); ++mesh_axis) {
    if (!is_along(layout[mesh_axis], axis)) continue;
    const auto is_outer = [&](int other) {
      return deals_rounds_of(layout[other], layout[mesh_axis], mesh.axes[mesh_axis].size);
    };
    splits.insert(std::ranges::find_if_not(splits, is_outer), mesh_axis);
  }
  return splits;
}

Shape local_shape(Shape shape, const Mesh& mesh, const Layout& layout) {
  for (size_t mesh_axis = 0; mesh_axis < layout.size(); ++mesh_axis) {
    const Share& share = layout[mesh_axis];
    if (share.is_split() && share.axis < std::ssize(shape))
      shape[share.axis] = floor_div(shape[share.axis], mesh.axes[mesh_axis].size);
  }
  return shape;
}

Expr local_run(const Mesh& mesh, const Layout& layout, const Share& split) {
  Expr run = split.run;
  for (size_t mesh_axis = 0; mesh_axis < layout.size(); ++mesh_axis) {
    const int ranks = mesh.axes[mesh_axis].size;
    if (is_along(layout[mesh_axis], split.axis) && deals_rounds_of(split, layout[mesh_axis], ranks))
      run = floor_div(run, ranks);
  }
  return run;
}

Expr dealt_position(const Expr& position, const Expr& run, int ranks, const Expr& coordinate) {
  return position + (floor_div(position, run) * (ranks - 1) + coordinate) * run;
}

Expr holder_of(const Expr& position, const Expr& run, int ranks) { return mod(floor_div(position, run), ranks); }

Expr held_position(const Expr& position, const Expr& run, int ranks) {
  return floor_div(position, run * ranks) * run + mod(position, run);
}

std::vector<Expr> whole_index(std::vector<Expr> index, const Mesh& mesh, const Layout& layout,
                              std::span<const Expr> coordinates) {
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    const std::vector<int> splits = splits_along(mesh, layout, axis);
    Expr offset;
    for (auto split = splits.rbegin(); split != splits.rend(); ++split) {
      index[axis] = dealt_position(index[axis], layout[*split].run, mesh.axes[*split].size, 0);
      offset += coordinates[*split] * layout[*split].run;
    }
    index[axis] += offset;
  }
  return index;
}

std::vector<Expr> first_rank_index(std::vector<Expr> index, const Shape& shape, const Mesh& mesh,
                                   const Layout& layout) {
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    Expr extent = shape[axis];
    for (const int split : splits_along(mesh, layout, axis)) {
      const Expr& run = layout[split].run;
      const int ranks = mesh.axes[split].size;
      if (extent != run * ranks) index[axis] += floor_div(index[axis], run * ranks) * run * (1 - ranks);
      extent = floor_div(extent, ranks);
    }
  }
  return index;
}

int64_t most_bytes(DType dtype, const Shape& shape) {
  const auto width = static_cast<int64_t>(size_of(dtype));
  return std::min(most_elements(shape), kMostTensorBytes / width) * width;
}

}  // namespace preheat::parallel
