#include <map>

#include "base/error.h"
#include "ir/text.h"

namespace preheat {
namespace {

constexpr int64_t kLongestPrintedTable = 64;

std::string scalar_text(DType dtype, Scalar value) {
  if (dtype == DType::f64) return fmt::format("{}", value.real());
  return is_float(dtype) ? fmt::format("{}", static_cast<float>(value.real())) : std::to_string(value.integer());
}

// " name(a, b, c)", or nothing where there are no items.
template <typename Items, typename ToText>
std::string attribute(std::string_view name, const Items& items, ToText to_text) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + to_text(item);
  return text.empty() ? "" : fmt::format(" {}({})", name, text);
}

std::string attributes(const Node& node, const ExprStyle& style) {
  const auto expr_text = [&](const Expr& e) { return to_string(e, style); };
  std::string text = attribute("index", node.index, expr_text) + attribute("guards", node.guards, expr_text) +
                     attribute("axes", node.axes, expr_text);
  if (node.op == Op::splat || !node.guards.empty()) text += " value(" + scalar_text(node.dtype, node.value) + ")";
  if (node.op == Op::reduce || node.op == Op::all_reduce || node.op == Op::reduce_scatter || is_line_op(node.op)) {
    text += fmt::format(" combine({})", traits_of(node.combine).name);
  }
  if (node.tag != 0) text += fmt::format(" tag({})", node.tag);
  if (node.trained >= 0) text += fmt::format(" trained({})", node.trained);
  for (const Window& window : node.windows) {
    text += attribute("window", Shape{window.stride, window.dilation, window.pad}, expr_text);
  }
  if (node.op == Op::scatter && node.in_place) text += " in_place()";
  if (node.custom) text += " " + quote(node.custom->name);
  if (node.condition != 1) text += " when(" + expr_text(node.condition) + ")";
  if (node.groups != 1) text += fmt::format(" groups({})", node.groups);
  if (node.op == Op::table && node.data->size() <= kLongestPrintedTable) {
    std::vector<Scalar> values;
    for (int64_t i = 0; i < node.data->size(); ++i) values.push_back(node.data->at(i));
    text += attribute("values", values, [&](Scalar value) { return scalar_text(node.dtype, value); });
  }
  return text;
}

}  // namespace

std::string to_text(const Graph& graph) {
  const ExprStyle style = graph.style();
  std::string text;
  for (const MeshAxis& axis : graph.mesh.axes) {
    text += fmt::format("mesh {} {}{}\n", printable(axis.name), axis.size, axis.is_stages ? " stages" : "");
  }
  for (const Dim& dim : graph.dims) {
    text += fmt::format("dim {} {}..{}{}{}\n", printable(dim.name), dim.range.low, dim.range.high,
                        dim.mesh_axis < 0 ? "" : fmt::format(" coordinate({})", dim.mesh_axis),
                        dim.is_set_by_step ? "  # set by a step" : "");
  }
  for (const Dim& dim : graph.dims) {
    if (dim.unit != 1) text += fmt::format("# {} counts in units of {}\n", printable(dim.name), dim.unit);
  }
  for (const Check& check : graph.checks) {
    text += fmt::format("check {}  # {}\n", to_string(check.value, style), check.message);
  }
  std::map<NodeId, std::string> input_names;
  for (const Port& input : graph.inputs) input_names[input.node] = input.name;

  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    text +=
        fmt::format("%{} = {} {}{}", id, traits_of(node.op).name, name_of(node.dtype), to_string(node.shape, style));
    if (node.op == Op::input) text += " " + quote(input_names[id]);
    for (const NodeId operand : node.operands) text += fmt::format(" %{}", operand);
    text += attributes(node, style);
    if (!node.origins.empty()) text += "  #";
    for (const int origin : node.origins) text += " " + printable(graph.origins.at(origin));
    text += '\n';
  }
  for (const Port& output : graph.outputs) text += fmt::format("output {} %{}\n", quote(output.name), output.node);
  for (const State& state : graph.states) {
    text +=
        fmt::format("state {} {}\n", quote(graph.outputs[state.output].name), quote(graph.inputs[state.input].name));
  }
  return text;
}

}  // namespace preheat
