#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace preheat {
namespace {

using Result = std::optional<NodeId>;

bool is_splat(const Node& node, double value) {
  return node.op == Op::splat && node.value == Scalar::of(node.dtype, value);
}

// The bits of magnitude that a dtype holds exactly.
int exact_bits(DType dtype) {
  switch (dtype) {
    case DType::boolean: return 1;
    case DType::bf16: return 8;
    case DType::f16: return 11;
    case DType::f32: return 24;
    case DType::f64: return 53;
    default: return 8 * static_cast<int>(size_of(dtype)) - (is_signed_integer(dtype) ? 1 : 0);
  }
}

bool is_lossless(DType from, DType to) {
  if (is_float(from)) return is_float(to) && size_of(from) < size_of(to);
  if (is_signed_integer(from) && !is_signed_integer(to) && !is_float(to)) return false;
  return exact_bits(from) <= exact_bits(to);
}

Result simplify_cast(Builder& builder, const Node& cast) {
  const Node& source = builder[cast.operands[0]];
  if (source.dtype == cast.dtype) return cast.operands[0];
  if (source.op != Op::cast) return std::nullopt;
  const NodeId original = source.operands[0];
  const DType from = builder.dtype(original);
  // Floats saturate and integers wrap, so a detour through a float can matter even when it loses nothing.
  const bool same_rule = is_float(from) == is_float(source.dtype) || !is_integer(cast.dtype) || from == cast.dtype;
  return is_lossless(from, source.dtype) && same_rule ? Result(builder.cast(original, cast.dtype)) : std::nullopt;
}

// The operand beside one that is the operation's neutral element.
Result drop_neutral(const Builder& builder, const Node& node, double neutral) {
  if (is_splat(builder[node.operands[1]], neutral)) return node.operands[0];
  if (traits_of(node.op).commutative && is_splat(builder[node.operands[0]], neutral)) return node.operands[1];
  return std::nullopt;
}

Result simplify_div(Builder& builder, const Node& div) {
  const Node& divisor = builder[div.operands[1]];
  int exponent = 0;
  // Only a power of two has an exact reciprocal; the limit keeps that within f16's range.
  if (is_float(div.dtype) && divisor.op == Op::splat && std::frexp(divisor.value.real(), &exponent) == 0.5 &&
      exponent != 1 && std::abs(exponent) < 14) {
    const NodeId reciprocal = builder.like(div.operands[0], 1 / divisor.value.real());
    return builder.scalar(Op::mul, {div.operands[0], reciprocal});
  }
  return drop_neutral(builder, div, 1);
}

Result simplify_pow(Builder& builder, const Node& pow) {
  const NodeId x = pow.operands[0];
  if (is_splat(builder[pow.operands[1]], 2)) return builder.scalar(Op::mul, {x, x});
  if (is_splat(builder[pow.operands[1]], 3)) return builder.scalar(Op::mul, {builder.scalar(Op::mul, {x, x}), x});
  return drop_neutral(builder, pow, 1);
}

Result simplify_select(const Builder& builder, const Node& select) {
  const Node& condition = builder[select.operands[0]];
  if (condition.op == Op::splat) return select.operands[condition.value.integer() != 0 ? 1 : 2];
  return select.operands[1] == select.operands[2] ? Result(select.operands[1]) : std::nullopt;
}

// A gather whose positions are formulas that stay inside their axes is a view.
Result simplify_gather(Builder& builder, const Node& gather) {
  std::vector<Expr> index = gather.index;
  for (size_t i = 0; i < gather.axes.size(); ++i) {
    const Node& positions = builder[gather.operands[1 + i]];
    if (positions.op != Op::iota && positions.op != Op::splat) return std::nullopt;
    const Expr position = positions.op == Op::iota ? positions.index[0] : positions.value.integer();
    const Expr& extent = builder[gather.operands[0]].shape[gather.axes[i]];
    if (!is_nonnegative(position) || is_at_most(position, extent - 1) != Answer::yes) return std::nullopt;
    index[gather.axes[i]] = position;
  }
  return builder.view(gather.operands[0], gather.shape, std::move(index));
}

Result simplify_concat(Builder& builder, const Node& concat) {
  std::vector<NodeId> parts = concat.operands;
  std::erase_if(parts, [&](NodeId part) { return builder[part].shape[concat.axes[0]] == 0; });
  return parts.size() < concat.operands.size() ? Result(builder.concat(parts, concat.axes[0])) : std::nullopt;
}

Result simplify_reduce(Builder& builder, const Node& reduce) {
  const Shape source = builder.shape(reduce.operands[0]);
  const bool single = std::ranges::all_of(reduce.axes, [&](int axis) { return source[axis] == 1; });
  return single ? Result(builder.reshape(reduce.operands[0], reduce.shape)) : std::nullopt;
}

Result simplify(Builder& builder, const Node& node, NodeId /*old_id*/) {
  const auto is_empty = [](const Shape& shape) { return std::ranges::count(shape, Expr(0)) > 0; };
  if (is_empty(node.shape)) return builder.splat(node.dtype, node.shape, {});
  if (node.op == Op::scatter && is_empty(builder[node.operands[2]].shape)) return node.operands[0];
  if (node.op != Op::concat &&
      std::ranges::any_of(node.operands, [&](NodeId x) { return is_empty(builder[x].shape); })) {
    return builder.splat(node.dtype, node.shape,
                         node.op == Op::reduce ? identity_of(node.combine, node.dtype) : node.value);
  }

  switch (node.op) {
    case Op::cast: return simplify_cast(builder, node);
    case Op::neg: {
      const Node& source = builder[node.operands[0]];
      return source.op == Op::neg ? Result(source.operands[0]) : std::nullopt;
    }
    case Op::add: return drop_neutral(builder, node, -0.0);  // x + 0 turns -0 into 0
    case Op::sub:
    case Op::bit_or:
    case Op::bit_xor: return drop_neutral(builder, node, 0);
    case Op::bit_and: return drop_neutral(builder, node, is_unsigned_integer(node.dtype) ? INFINITY : -1);
    case Op::mul: return drop_neutral(builder, node, 1);
    case Op::min: return drop_neutral(builder, node, INFINITY);
    case Op::div: return simplify_div(builder, node);
    case Op::pow: return simplify_pow(builder, node);
    case Op::select: return simplify_select(builder, node);
    case Op::gather: return simplify_gather(builder, node);
    case Op::concat: return simplify_concat(builder, node);
    case Op::reduce: return simplify_reduce(builder, node);
    default: return std::nullopt;
  }
}

}  // namespace

Graph simplify_algebra(const Graph& graph) { return rewrite_graph(graph, simplify); }

}  // namespace preheat
