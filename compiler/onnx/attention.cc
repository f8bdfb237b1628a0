#include "onnx/attention.h"

#include <array>
#include <cmath>

namespace preheat::importer {
namespace {

// [B, heads, M, K] times [B, fewer heads, K, N]. A group is a batch axis, so nothing is copied for each of its heads.
Tensor grouped_product(Tensor a, Tensor b) {
  Builder& builder = a.builder();
  builder.require_equal(a.size(0), b.size(0), "the batch sizes of an attention's inputs");
  if (a.size(1) == b.size(1)) return a.matmul(b);
  const Expr group = floor_div(a.size(1), b.size(1));
  builder.require_equal(group * b.size(1), a.size(1), "the query heads in whole groups and in all");
  const Tensor left = a.reshape({a.size(0), b.size(1), group, a.size(2), a.size(3)});
  const Tensor right = b.reshape({b.size(0), b.size(1), 1, b.size(2), b.size(3)});
  return left.matmul(right).reshape({a.size(0), a.size(1), a.size(2), b.size(3)});
}

}  // namespace

Tensor split_heads(Tensor x, const Expr& heads) {
  require(x.rank() == 3, "an input whose heads are joined must have 3 axes");
  require(bounds(heads).low > 0, "its number of heads must be positive");
  return x.reshape({x.size(0), x.size(1), heads, floor_div(x.size(2), heads)}).transpose({0, 2, 1, 3});
}

Tensor join_heads(Tensor x) { return x.transpose({0, 2, 1, 3}).reshape({x.size(0), x.size(2), x.size(1) * x.size(3)}); }

Tensor attention_scores(Tensor queries, Tensor keys, double scale) {
  require(queries.rank() == 4 && keys.rank() == 4, "its queries and keys must have an axis of heads, or a count");
  const Tensor products = grouped_product(queries.widened(), keys.widened().transpose({0, 1, 3, 2}));
  if (scale != 0) return products * scale;
  return products * (1 / sqrt(iota(queries.builder(), {}, queries.size(3), products.dtype())));
}

Tensor soft_capped(Tensor scores, double cap) { return cap > 0 ? tanh(scores / cap) * cap : scores; }

Tensor positions_in(Tensor scores, int axis) {
  return iota(scores.builder(), scores.shape(), Expr::var(axis, scores.size(axis)), DType::i32);
}

Tensor per_batch_entry(Tensor vector, const Shape& shape) {
  vector.builder().require_equal(product(vector.shape()), shape[0],
                                 "the number of sequence lengths and the batch size");
  return vector.reshape({shape[0]}).cast(DType::i32).view(shape, {Expr::var(0, shape[0])});
}

Tensor causally_masked(Tensor scores, const Expr& past) {
  const std::vector<Expr> at = axis_vars(scores.shape());
  return select(iota(scores.builder(), scores.shape(), at[3] - at[2] - past, DType::i32) <= 0, scores, -INFINITY);
}

Tensor padded_to_keys(Tensor mask, Tensor scores, double fill) {
  require(mask.rank() > 0, "its mask must have an axis for the keys");
  const int last = mask.rank() - 1;
  mask.builder().require_at_most(mask.size(last), scores.size(3), "the length of an attention mask");
  const Shape before(mask.rank());
  Shape after(mask.rank());
  after[last] = scores.size(3) - mask.size(last);
  const NodeId padded = mask.builder().pad(mask.id(), before, after, Scalar::of(mask.dtype(), fill));
  return mask.sibling(padded).broadcast(scores.shape());
}

Tensor attention_weights(Tensor scores, std::optional<Tensor> sink) {
  const Tensor greatest = scores.reduce(Op::max, {3});
  const Tensor shift = sink ? maximum(greatest, *sink) : greatest;
  const Tensor weights = exp(scores - shift);
  const Tensor sum = weights.reduce(Op::add, {3});
  return weights / (sink ? sum + exp(*sink - shift) : sum);
}

Tensor weighted_values(Tensor weights, Tensor values) {
  require(values.rank() == 4, "its values must have as many axes as its keys");
  const Tensor wide = values.widened();
  return grouped_product(weights.cast(wide.dtype()), wide).cast(values.dtype());
}

Tensor angles_at(Call& call, Tensor table, Tensor positions) {
  require(table.rank() == 2 && positions.rank() == 2, "its position ids and tables of angles must be matrices");
  return call.lower_as("Gather", {table, positions});
}

Tensor rotated(Tensor x, Tensor cosines, Tensor sines, bool interleaved) {
  require(cosines.rank() == 3 && sines.rank() == 3, "without position ids, its angles must have 3 axes");
  Builder& builder = x.builder();
  const Expr pairs = cosines.size(2);
  builder.require_at_most(pairs * 2, x.size(3), "the part of a head that turns");
  const Shape shape = {x.size(0), x.size(1), x.size(2), pairs * 2};
  const std::vector<Expr> at = axis_vars(shape);
  const Expr pair = interleaved ? floor_div(at[3], 2) : mod(at[3], pairs);
  const Expr is_second = interleaved ? mod(at[3], 2) : floor_div(at[3], pairs);
  const auto for_each_element = [&](Tensor angles) {
    return angles.widened().broadcast({shape[0], shape[2], pairs}).view(shape, {at[0], at[2], pair});
  };
  const Expr towards_partner = 1 - is_second * 2;
  const Tensor own = x.widened().view(shape, at);
  const Tensor partner = own.view(shape, {at[0], at[1], at[2], at[3] + towards_partner * (interleaved ? 1 : pairs)});
  const Tensor signed_sines = for_each_element(sines) * iota(builder, shape, -towards_partner, own.dtype());
  const Tensor turned = (own * for_each_element(cosines) + partner * signed_sines).cast(x.dtype());
  if (shape[3] == x.size(3)) return turned;
  return concatenate(std::array{turned, x.slice(3, shape[3], x.size(3) - shape[3])}, 3);
}

}  // namespace preheat::importer
