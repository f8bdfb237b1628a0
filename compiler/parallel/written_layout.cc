#include "parallel/written_layout.h"

#include <algorithm>

#include "base/error.h"
#include "parallel/dims.h"

namespace preheat::parallel {
namespace {

void resolve_axis(const Factors& factors, int axis, Expr left, Layout& layout) {
  for (auto factor = factors.begin(); factor != factors.end(); ++factor) {
    left = factor->size == 0 ? parts_of({factor, factors.end()}) : floor_div(left, factor->size);
    if (factor->mesh_axis >= 0 && factor->size > 1 && left != 0) layout[factor->mesh_axis] = Share::split(axis, left);
  }
}

std::string describe(const Factors& factors, const Mesh& mesh) {
  std::string text;
  for (const auto& [mesh_axis, size] : factors) {
    if (size == 0) continue;
    text +=
        fmt::format("{}{}{}", text.empty() ? "" : " x ", mesh_axis < 0 ? "" : mesh.axes[mesh_axis].name + "=", size);
  }
  return text;
}

std::optional<Factors> write_axis(const Layout& layout, const Mesh& mesh, int axis, Expr left) {
  Factors factors;
  bool has_rest = false;
  for (const int split : splits_along(mesh, layout, axis)) {
    const Expr rounds = floor_div(left, layout[split].run * mesh.axes[split].size);
    left = layout[split].run;
    if (!rounds.is_constant() && !left.is_constant()) return std::nullopt;
    has_rest = has_rest || !rounds.is_constant();
    if (rounds != 1) factors.push_back({.size = rounds.as_constant().value_or(0)});
    factors.push_back({split, mesh.axes[split].size});
  }
  if (has_rest && left != 1) factors.push_back({.size = left.constant_term()});
  return factors;
}

}  // namespace

bool WrittenLayout::names(int mesh_axis) const {
  const auto has_it = [&](const Factors& factors) {
    return std::ranges::count(factors, mesh_axis, &Factor::mesh_axis) > 0;
  };
  return std::ranges::any_of(axes, has_it) || std::ranges::any_of(summed, has_it) ||
         std::ranges::count(partial, mesh_axis) > 0;
}

int64_t parts_of(const Factors& factors) {
  Expr parts = 1;  // which refuses an overflow
  for (const Factor& factor : factors) parts *= std::max<int64_t>(factor.size, 1);
  return parts.constant_term();
}

Layout resolve(const WrittenLayout& written, const Graph& graph, const Shape& shape, int rank,
               const std::string& subject) {
  if (std::ssize(written.axes) != rank) {
    fail(ErrorKind::invalid,
         "--sharding: {} has rank {}, and its layout is for rank {}; give null for each axis that is not split",
         subject, rank, written.axes.size());
  }
  if (!written.summed.empty() && written.summed.size() != shape.size() - rank) {
    fail(ErrorKind::invalid, "--sharding: {} sums over {} of its operands' axes, and its 'summed' has {}", subject,
         shape.size() - rank, written.summed.size());
  }
  Layout layout(graph.mesh.axes.size());
  for (int axis = 0; axis < rank + std::ssize(written.summed); ++axis) {
    const Factors& factors = axis < rank ? written.axes[axis] : written.summed[axis - rank];
    if (!exact_quotient(shape[axis], parts_of(factors))) {
      fail(ErrorKind::invalid,
           "--sharding: {}axis {} of {} has size {}, which {} does not divide; split another axis, or change the mesh",
           axis < rank ? "" : "summed ", axis < rank ? axis : axis - rank, subject, describe_size(graph, shape[axis]),
           describe(factors, graph.mesh));
    }
    resolve_axis(factors, axis, shape[axis], layout);
  }
  for (const int mesh_axis : written.partial) {
    if (graph.mesh.axes[mesh_axis].size > 1) layout[mesh_axis] = Share::partial();
  }
  return layout;
}

std::optional<WrittenLayout> write_down(const Layout& layout, const Mesh& mesh, const Shape& shape, int rank) {
  WrittenLayout written;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::optional<Factors> factors = write_axis(layout, mesh, axis, shape[axis]);
    if (!factors) return std::nullopt;
    (axis < rank ? written.axes : written.summed).push_back(*factors);
  }
  if (std::ranges::all_of(written.summed, &Factors::empty)) written.summed.clear();
  return written;
}

}  // namespace preheat::parallel
