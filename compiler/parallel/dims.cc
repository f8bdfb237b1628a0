#include "parallel/dims.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace preheat::parallel {
namespace {

using DimValue = std::function<Expr(const Atom&)>;

Expr replaced(const Expr& e, const DimValue& value_of) {
  return rewrite(e, [&](const Atom& symbol) {
    return symbol.kind == Atom::Kind::dim ? value_of(symbol) : Expr::var(symbol.id, replaced(symbol.a, value_of));
  });
}

void replace_dims(Graph& graph, const DimValue& value_of) {
  for (Node& node : graph.nodes) parallel::replace_dims(node, value_of);
  for (Check& check : graph.checks) check.value = replaced(check.value, value_of);
}

// Expr::dim() would make a range of one value a constant, and then no input would give the dim its size.
Expr dim_symbol(int id, Interval range) { return Expr::from_atom({.kind = Atom::Kind::dim, .id = id, .range = range}); }

}  // namespace

void replace_dims(Node& node, const DimValue& value_of) {
  const auto change = [&](Expr& e) { e = replaced(e, value_of); };
  for (auto* exprs : {&node.shape, &node.index, &node.guards}) std::ranges::for_each(*exprs, change);
  for (Window& window : node.windows) change(window.pad);
  change(node.condition);
  if (!node.custom) return;
  CustomCall call = *node.custom;
  std::ranges::for_each(call.sizes, change);
  change(call.cpu.tasks);
  change(call.cuda.tasks);
  node.custom = std::make_shared<const CustomCall>(std::move(call));
}

void set_mesh(Graph& graph, Mesh mesh) {
  std::vector<Dim> coordinates;
  for (int axis = 0; axis < std::ssize(mesh.axes); ++axis) {
    const auto& [name, size, is_stages] = mesh.axes[axis];
    if (size > 1 && !is_stages)
      coordinates.push_back({.name = "rank_" + name, .range = {0, size - 1}, .mesh_axis = axis});
  }
  graph.mesh = std::move(mesh);
  const auto first_step = static_cast<int>(std::ranges::count(graph.dims, false, &Dim::is_set_by_step));
  const auto added = static_cast<int>(coordinates.size());
  if (first_step < std::ssize(graph.dims)) {
    replace_dims(graph,
                 [&](const Atom& dim) { return dim_symbol(dim.id + (dim.id < first_step ? 0 : added), dim.range); });
    for (Node& node : graph.nodes) {
      if (is_host_step(node.op)) node.axes[0] += added;
    }
  }
  graph.dims.insert(graph.dims.begin() + first_step, coordinates.begin(), coordinates.end());
}

bool make_multiple(Graph& graph, const Expr& size, int64_t parts, std::string_view cause) {
  if (is_multiple_of(size, parts)) return true;
  if (size.terms().size() != 1 || size.constant_term() != 0) return false;
  const Term term = size.terms()[0];
  const Atom& symbol = *term.factors[0];
  if (symbol.kind != Atom::Kind::dim || graph.dims[symbol.id].is_set_by_step) return false;

  Dim& dim = graph.dims[symbol.id];
  const int64_t factor = parts / std::gcd(term.coefficient, parts);
  const int64_t unit = dim.unit * factor;
  const Interval units = {(dim.range.low + unit - 1) / unit, dim.range.high / unit};
  if (units.high < std::max<int64_t>(units.low, 1)) {
    fail(ErrorKind::invalid, "{}, and {} does not divide any size of the dim {}, which is {}..{}; widen it with --dim",
         cause, unit, quote(dim.name), dim.range.low, dim.range.high);
  }
  dim.unit = unit;
  dim.range.high = units.high * unit;
  replace_dims(graph, [&](const Atom& other) {
    return other.id == symbol.id ? dim_symbol(other.id, units) * factor : dim_symbol(other.id, other.range);
  });
  return true;
}

std::string describe_size(const Graph& graph, const Expr& size) {
  const Expr in_callers_dims = replaced(size, [&](const Atom& symbol) {
    const Dim& dim = graph.dims[symbol.id];
    return floor_div(dim_symbol(symbol.id, dim.range), dim.unit);
  });
  return to_string(in_callers_dims, graph.style());
}

}  // namespace preheat::parallel
