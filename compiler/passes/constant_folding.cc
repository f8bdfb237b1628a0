#include <algorithm>

#include "ir/interpreter.h"
#include "passes/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace preheat {
namespace {

constexpr int64_t kLargestFolded = int64_t{1} << 16;

bool is_small(const Node& node) { return is_static(node) && most_elements(node.shape) <= kLargestFolded; }

bool is_known(const Node& node) {
  return (node.op == Op::table || node.op == Op::splat || node.op == Op::iota) && is_small(node);
}

// The splat or iota that has these values, if there is one: those need no memory.
std::optional<NodeId> as_formula(Builder& builder, const Shape& shape, const Array& values) {
  const int64_t count = values.size();
  if (count == 0) return std::nullopt;
  const Scalar first = values.at(0);
  const bool may_step = values.dtype == DType::i64 && count > 1;
  const auto is_modest = [](Scalar x) { return x.integer() > -kLargestFolded && x.integer() < kLargestFolded; };
  const int64_t step =
      may_step && is_modest(first) && is_modest(values.at(1)) ? values.at(1).integer() - first.integer() : 0;
  for (int64_t i = 1; i < count; ++i) {
    if (values.at(i).integer() != first.integer() + i * step) return std::nullopt;
  }
  if (step == 0) return builder.splat(values.dtype, shape, first);
  return builder.iota(shape, flatten_index(axis_vars(shape), shape) * step + first.integer());
}

std::optional<NodeId> fold(Builder& builder, const Node& node, NodeId /*old_id*/) {
  if (node.op == Op::table) return as_formula(builder, node.shape, *node.data);
  if (node.operands.empty()) return std::nullopt;

  const auto all_operands = [&](auto predicate) {
    return std::ranges::all_of(node.operands, [&](NodeId operand) { return predicate(builder[operand]); });
  };
  if (is_scalar_op(node.op) && all_operands([](const Node& operand) { return operand.op == Op::splat; })) {
    std::vector<Scalar> values;
    for (const NodeId operand : node.operands) values.push_back(builder[operand].value);
    return builder.splat(node.dtype, node.shape,
                         apply(node.op, builder.dtype(node.operands.back()), node.dtype, values));
  }

  if (!is_small(node) || !all_operands(is_known)) return std::nullopt;
  const bool expands =
      node.op == Op::view && most_elements(node.shape) > most_elements(builder.shape(node.operands[0]));
  if (expands) return std::nullopt;
  std::vector<Array> operands;
  for (const NodeId operand : node.operands) operands.push_back(evaluate_node(builder[operand], {}));
  Array values = evaluate_node(node, operands);
  if (const auto formula = as_formula(builder, node.shape, values)) return formula;
  return builder.table(std::move(values));
}

}  // namespace

Graph fold_constants(const Graph& graph) { return rewrite_graph(graph, fold); }

}  // namespace preheat
