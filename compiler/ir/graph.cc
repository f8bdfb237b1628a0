#include "ir/graph.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

namespace preheat {

NodeId Graph::add(Node node) {
  nodes.push_back(std::move(node));
  return size() - 1;
}

NodeId Graph::home_of(NodeId id) const {
  while (nodes[id].in_place) id = nodes[id].operands[0];
  return id;
}

bool Graph::is_state(NodeId id) const {
  return std::ranges::any_of(states, [&](const State& state) { return inputs[state.input].node == id; });
}

bool Graph::must_run(NodeId id) const {
  return has_effect(nodes[id].op) || (is_collective(nodes[id].op) && mesh.crosses_stages(nodes[id].axes));
}

ExprStyle Graph::style() const {
  return {.symbol = [this](const Atom& symbol) {
    return symbol.kind == Atom::Kind::dim ? printable(dims.at(symbol.id).name) : fmt::format("i{}", symbol.id);
  }};
}

Graph remove_dead_code(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (const Port& output : graph.outputs) live[output.node] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    live[id] = live[id] || graph[id].op == Op::input || graph.must_run(id);
    if (!live[id]) continue;
    for (const NodeId operand : graph[id].operands) live[operand] = true;
  }
  Graph result = graph.without_nodes();
  std::vector<NodeId> new_ids(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    new_ids[id] = result.add(graph[id]);
    for (NodeId& operand : result.nodes.back().operands) operand = new_ids[operand];
  }
  for (Port& port : result.inputs) port.node = new_ids[port.node];
  for (Port& port : result.outputs) port.node = new_ids[port.node];
  return result;
}

void limit_rank(size_t rank, std::string_view subject) {
  if (rank <= kMostAxes) return;
  fail(ErrorKind::invalid, "{} has rank {}, and the limit is {}; merge some of its axes", subject, rank, kMostAxes);
}

std::vector<Expr> axis_vars(const Shape& shape, int first_id) {
  limit_rank(shape.size());
  std::vector<Expr> vars;
  vars.reserve(shape.size());
  for (const Expr& extent : shape) vars.push_back(Expr::var(first_id++, extent));
  return vars;
}

Expr flatten_index(std::span<const Expr> index, const Shape& shape) {
  Expr position;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + index[axis];
  return position;
}

std::vector<Expr> split_index(const Expr& position, const Shape& shape) {
  std::vector<Expr> index(shape.size());
  Expr rest = position;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    const bool outermost = product(std::span(shape).first(axis)) == 1;
    const Expr quotient = outermost ? 0 : floor_div(rest, shape[axis]);
    index[axis] = rest - quotient * shape[axis];
    rest = quotient;
  }
  return index;
}

std::vector<Expr> substitute_all(std::span<const Expr> exprs, std::span<const Expr> values) {
  std::vector<Expr> result;
  result.reserve(exprs.size());
  for (const Expr& e : exprs) result.push_back(substitute(e, values));
  return result;
}

std::string to_string(const Shape& shape, const ExprStyle& style) {
  std::string text;
  for (const Expr& extent : shape) text += (text.empty() ? "" : ", ") + to_string(extent, style);
  return "[" + text + "]";
}

}  // namespace preheat
