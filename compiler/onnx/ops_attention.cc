// Attention and RotaryEmbedding, of the default domain and of com.microsoft.
#include <array>
#include <cmath>
#include <limits>

#include "onnx/attention.h"
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

Tensor after_past(Tensor past, Tensor x) {
  require(x.rank() == 4, "its keys and values must have 3 or 4 axes");
  return concatenate(std::array{past, x}, 2);
}

// Puts inputs `first` and `first + 1` ahead of the keys and values, and returns their length.
Expr prepend_past(Call& call, int first, Tensor& keys, Tensor& values) {
  if (!call.has_input(first) && !call.has_input(first + 1)) return 0;
  keys = after_past(call.input(first), keys);
  values = after_past(call.input(first + 1), values);
  return call.input(first).size(2);
}

Tensor with_mask(Tensor scores, Tensor mask) {
  if (mask.dtype() == DType::boolean) return select(padded_to_keys(mask, scores, 0), scores, -INFINITY);
  return scores + padded_to_keys(mask.cast(scores.dtype()), scores, -INFINITY);
}

Tensor attention(Call& call) {
  const bool joined = call.input(0).rank() == 3;
  const auto heads_of = [&](int i, const char* count) {
    if (joined) return split_heads(call.input(i), call.int_attribute(count));
    const Tensor x = call.input_of_rank(i, 4);
    if (call.has_attribute(count)) call.builder().require_equal(call.int_attribute(count), x.size(1), "head counts");
    return x;
  };
  const Tensor queries = heads_of(0, "q_num_heads");
  Tensor keys = heads_of(1, "kv_num_heads");
  Tensor values = heads_of(2, "kv_num_heads");
  const Expr past = prepend_past(call, 4, keys, values);
  call.set_output(1, keys);
  call.set_output(2, values);

  const Tensor scores = attention_scores(queries, keys, call.float_attribute("scale", 0));
  Tensor masked = call.has_input(3) ? with_mask(scores, call.input(3)) : scores;
  if (call.flag("is_causal")) masked = causally_masked(masked, past);
  if (call.has_input(6)) {
    masked = select(positions_in(masked, 3) < per_batch_entry(call.input(6), masked.shape()), masked, -INFINITY);
  }
  const Tensor capped = soft_capped(masked, call.float_attribute("softcap", 0));
  const bool in_f64 = call.int_attribute("softmax_precision", 0) == static_cast<int64_t>(DType::f64);
  // A query that flags hide every key from, as in a batch padded on the left, weighs them all alike. So it does in
  // ONNX Runtime; the specification's NaN would reach every other query in the next layer.
  const bool may_see_nothing = call.has_input(6) || (call.has_input(3) && call.input(3).dtype() == DType::boolean);
  const Tensor finite = may_see_nothing ? maximum(capped, std::numeric_limits<float>::lowest()) : capped;
  const Tensor weights = attention_weights(in_f64 ? finite.cast(DType::f64) : finite);

  const int64_t stage = call.int_attribute("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage <= 3, "qk_matmul_output_mode must be from 0 to 3");
  call.set_output(3, std::array{scores, masked, capped, weights}[stage].cast(queries.dtype()));
  const Tensor y = weighted_values(weights, values).cast(queries.dtype());
  return joined ? join_heads(y) : y;
}

// Where a com.microsoft mask lets a query see a key: a flag for each key or pair, or each sequence's end and start.
Tensor visible_keys(Tensor mask, Tensor scores) {
  const Shape shape = scores.shape();
  if (mask.rank() == 2) return mask.reshape({mask.size(0), 1, 1, mask.size(1)}).broadcast(shape) > 0;
  if (mask.rank() == 3) return mask.reshape({mask.size(0), 1, mask.size(1), mask.size(2)}).broadcast(shape) > 0;
  if (mask.rank() != 1) unsupported(fmt::format("a mask of {} axes", mask.rank()));
  const Expr& batch = shape[0];
  if (mask.size(0) == batch * 3 + 2) unsupported("a mask of 3 * batch + 2 lengths and offsets");
  const Tensor key = positions_in(scores, 3);
  if (mask.size(0) != batch * 2) return key < per_batch_entry(mask, shape);
  return (key < per_batch_entry(mask.slice(0, 0, batch), shape)) &
         (key >= per_batch_entry(mask.slice(0, batch, batch), shape));
}

// What com.microsoft's Attention and MultiHeadAttention do once they have their heads. A mask only lowers scores.
Tensor attend(Call& call, Tensor queries, Tensor keys, Tensor values, const Expr& past, int mask_input) {
  constexpr int kBiasInput = 5;
  Tensor scores = attention_scores(queries, keys, call.float_attribute("scale", 0));
  if (call.has_input(kBiasInput)) scores = scores + call.input(kBiasInput).widened().broadcast(scores.shape());
  const double penalty = call.float_attribute("mask_filter_value", -10000);
  if (call.has_input(mask_input))
    scores = select(visible_keys(call.input(mask_input), scores), scores, scores + penalty);
  if (call.flag("unidirectional")) {
    call.builder().require_equal(past + queries.size(2), keys.size(2),
                                 "with unidirectional=1, the query and key counts");
    scores = causally_masked(scores, past);
  }
  return join_heads(weighted_values(attention_weights(scores), values));
}

Tensor projecting_attention(Call& call) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
    if (call.flag(name)) unsupported(fmt::format("{}=1", name));
  }
  call.ignore("rotary_embedding_dim");
  const Tensor weights = call.input(1);
  require(weights.rank() == 2, "its weights must be a matrix");
  Shape widths(3, floor_div(weights.size(1), 3));
  if (const auto given = call.ints_attribute("qkv_hidden_sizes", std::vector<int64_t>()); !given.empty()) {
    require(given.size() == 3, "qkv_hidden_sizes must be 3 numbers");
    widths.assign(given.begin(), given.end());
  }
  call.builder().require_equal(widths[0] + widths[1] + widths[2], weights.size(1), "its hidden sizes and its weights'");
  Tensor all = call.lower_as("MatMul", {call.input_of_rank(0, 3), weights});
  if (call.has_input(2)) all = all + call.input(2).broadcast(all.shape());
  const int64_t heads = call.positive_attribute("num_heads");
  const Tensor queries = split_heads(all.slice(2, 0, widths[0]), heads);
  Tensor keys = split_heads(all.slice(2, widths[0], widths[1]), heads);
  Tensor values = split_heads(all.slice(2, widths[0] + widths[1], widths[2]), heads);

  if (keys.shape() != values.shape()) {
    require(!call.has_input(4), "with a past, its keys and values must have one size");
    return attend(call, queries, keys, values, 0, /*mask_input=*/3);
  }
  // The past and the present hold the keys, then the values.
  const Shape one = {1, keys.size(0), keys.size(1), keys.size(2), keys.size(3)};
  Tensor present = concatenate(std::array{keys.reshape(one), values.reshape(one)}, 0);
  Expr past = 0;
  if (call.has_input(4)) {
    const Tensor both = call.input(4);
    require(both.rank() == 5 && both.size(0) == 2, "its past must be [2, batch, heads, length, head size]");
    past = both.size(3);
    present = concatenate(std::array{both, present}, 3);
    const Shape shape = {present.size(1), present.size(2), present.size(3), present.size(4)};
    keys = present.slice(0, 0, 1).reshape(shape);
    values = present.slice(0, 1, 1).reshape(shape);
  }
  call.set_output(1, present);
  return attend(call, queries, keys, values, past, /*mask_input=*/3);
}

Tensor multi_head_attention(Call& call) {
  if (!call.has_input(1) || !call.has_input(2)) unsupported("packing its queries, keys or values into one input");
  const int64_t heads = call.positive_attribute("num_heads");
  Expr bias_start = 0;
  const auto heads_of = [&](int i) {
    Tensor x = call.input_of_rank(i, 3);
    if (i > 0 && x.rank() == 4) return x;  // from a cache, so it has its bias
    if (call.has_input(3)) {
      const Tensor bias = call.input_of_rank(3, 1);
      call.builder().require_at_most(bias_start + x.size(2), bias.size(0), "the part of the bias that is used");
      x = x + bias.slice(0, bias_start, x.size(2));
      bias_start += x.size(2);
    }
    return split_heads(x, heads);
  };
  const Tensor queries = heads_of(0);
  Tensor keys = heads_of(1);
  Tensor values = heads_of(2);
  if (call.input(1).rank() == 4 && call.has_input(6)) unsupported("a past beside keys of 4 axes");
  const Expr past = prepend_past(call, 6, keys, values);
  call.set_output(1, keys);
  call.set_output(2, values);
  return attend(call, queries, keys, values, past, /*mask_input=*/4);
}

Tensor rotate_by_attributes(Call& call, Tensor heads, Tensor cosines, Tensor sines) {
  const int64_t width = call.int_attribute("rotary_embedding_dim", 0);
  const Tensor y = rotated(heads, cosines, sines, call.flag("interleaved"));
  call.builder().require_equal(cosines.size(2) * 2, width == 0 ? heads.size(3) : width,
                               "twice the angles of a position and the part of a head that turns");
  return call.input(0).rank() == 3 ? join_heads(y) : y;
}

Tensor rotary_embedding(Call& call) {
  const Tensor x = call.input(0);
  const int64_t count = call.int_attribute("num_heads", 0);
  const auto angles = [&](int i) {
    return call.has_input(3) ? angles_at(call, call.input(i), call.input(3)) : call.input(i);
  };
  const Tensor cosines = angles(1);
  return rotate_by_attributes(call, x.rank() == 4 ? x : split_heads(x, count), cosines, angles(2));
}

Tensor microsoft_rotary_embedding(Call& call) {
  if (call.flag("is_packed_batching")) unsupported("is_packed_batching=1");
  if (call.float_attribute("scale", 1) != 1) unsupported("a scale other than 1");
  const Tensor x = call.input_of_rank(0, 3);
  Expr count = call.int_attribute("num_heads", 0);
  if (count == 0) count = floor_div(x.size(2), call.input_of_rank(2, 2).size(1) * 2);
  const Tensor heads = x.rank() == 4 ? x : split_heads(x, count);
  Tensor positions = call.input(1);
  if (positions.rank() < 2) {  // only the first
    positions = positions.reshape({}) + iota(call.builder(), {1, heads.size(2)}, Expr::var(1, heads.size(2)));
  }
  const Tensor cosines = angles_at(call, call.input(2), positions);
  return rotate_by_attributes(call, heads, cosines, angles_at(call, call.input(3), positions));
}

constexpr Operator kAttentionOperators[] = {
    {"Attention", attention},
    {"RotaryEmbedding", rotary_embedding},
    {"com.microsoft.Attention", projecting_attention},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.RotaryEmbedding", microsoft_rotary_embedding},
};

}  // namespace

std::span<const Operator> attention_operators() { return kAttentionOperators; }

}  // namespace preheat::importer
