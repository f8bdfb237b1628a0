#include <algorithm>
#include <map>

#include "passes/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace preheat {
namespace {

// A contraction plus a constant per channel.
struct Affine {
  NodeId product = 0;
  std::optional<NodeId> bias;  // of shape [channels]
};

int channel_axis(const Node& contraction) { return contraction.op == Op::conv ? 1 : contraction.rank() - 1; }

// Repeats a vector along every axis of `shape` but one.
NodeId spread(Builder& builder, NodeId vector, const Shape& shape, int axis) {
  return builder.view(vector, shape, {axis_vars(shape)[axis]});
}

class Folder {
 public:
  explicit Folder(const Graph& graph) : old_(graph), uses_(count_uses(graph)), constants_(graph) {}

  std::optional<NodeId> operator()(Builder& builder, const Node& node, NodeId old_id) {
    if (is_contraction(node.op) && node.dtype == DType::f32 && has_constant_weights(old_[old_id])) {
      return remember(old_id, builder.graph().add(node), std::nullopt, builder);
    }
    if (node.op != Op::mul && node.op != Op::add) return std::nullopt;
    for (const int side : {0, 1}) {
      const auto found = affine_.find(old_[old_id].operands[side]);
      if (found == affine_.end()) continue;
      const auto [product, bias] = found->second;
      const int axis = channel_axis(builder[product]);
      if (!is_per_channel(old_[old_id].operands[1 - side], axis)) continue;

      std::vector<Expr> index(node.rank());
      index[axis] = Expr::var(0, node.shape[axis]);
      const NodeId constant = builder.view(node.operands[1 - side], {node.shape[axis]}, std::move(index));
      builder.set_origins(merge_origins(builder[node.operands[side]].origins, node.origins));
      const std::optional<NodeId> combined = bias ? std::optional(builder.scalar(node.op, {*bias, constant})) : bias;
      if (node.op == Op::add) return remember(old_id, product, combined.value_or(constant), builder);
      return remember(old_id, scale(builder, product, constant), combined, builder);
    }
    return std::nullopt;
  }

 private:
  // Behind any broadcast over a batch, whose size may be a dim.
  bool has_constant_weights(const Node& contraction) {
    const Node& weights = old_[contraction.operands[1]];
    if (contraction.op == Op::conv) return constants_.holds_data(contraction.operands[1]);
    if (weights.op != Op::view) return constants_.holds_data(contraction.operands[1]) && weights.rank() == 2;
    for (int axis = 0; axis < weights.rank() - 2; ++axis) {
      if (std::ranges::any_of(weights.index, [&](const Expr& e) { return uses_var(e, axis); })) return false;
    }
    return weights.guards.empty() && constants_.holds_data(weights.operands[0]) &&
           std::ranges::none_of(weights.index, uses_any_dim) && weights.shape.back().is_constant() &&
           weights.shape[weights.rank() - 2].is_constant();
  }

  bool is_per_channel(NodeId id, int channel) {
    const Node& node = old_[id];
    const bool through_view = node.op == Op::view && node.guards.empty();
    const std::vector<Expr> index = through_view ? node.index : axis_vars(node.shape);
    bool only_channel = true;
    for (const Expr& e : index) {
      for_each_symbol(
          e, [&](const Atom& symbol) { only_channel &= symbol.kind == Atom::Kind::var && symbol.id == channel; });
    }
    return only_channel && constants_.holds_data(through_view ? node.operands[0] : id);
  }

  // The same contraction with each output channel's weights scaled.
  static NodeId scale(Builder& builder, NodeId contraction, NodeId factors) {
    Node scaled = builder[contraction];
    NodeId weights = scaled.operands[1];
    const Shape full = builder.shape(weights);
    if (scaled.op == Op::matmul) {
      const Shape matrix(full.end() - 2, full.end());
      std::vector<Expr> index(full.size() - 2);
      std::ranges::copy(axis_vars(matrix), std::back_inserter(index));
      weights = builder.view(weights, matrix, std::move(index));
    }
    const NodeId spread_factors = spread(builder, factors, builder.shape(weights), scaled.op == Op::conv ? 0 : 1);
    scaled.operands[1] = builder.broadcast(builder.scalar(Op::mul, {weights, spread_factors}), full);
    scaled.origins.clear();
    return builder.add(std::move(scaled));
  }

  // Emits product + bias for an old node, which its user may then extend if it has no other.
  NodeId remember(NodeId old_id, NodeId product, std::optional<NodeId> bias, Builder& builder) {
    if (uses_[old_id] == 1) affine_[old_id] = {product, bias};
    if (!bias) return product;
    return builder.scalar(Op::add,
                          {product, spread(builder, *bias, builder.shape(product), channel_axis(builder[product]))});
  }

  const Graph& old_;
  std::vector<int> uses_;
  ConstantAnalysis constants_;
  std::map<NodeId, Affine> affine_;  // by id in the old graph
};

}  // namespace

Graph fold_batch_norm(const Graph& graph) { return rewrite_graph(graph, Folder(graph)); }

}  // namespace preheat
