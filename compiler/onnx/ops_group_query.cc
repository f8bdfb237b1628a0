// com.microsoft's GroupQueryAttention. Each sequence of the batch has its own length, so its new keys go at its own
// place in a cache that may be longer than any of them.
#include <array>
#include <cmath>

#include "onnx/attention.h"
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

enum Input { kQuery, kKey, kValue, kPastKey, kPastValue, kLastPositions, kTotal, kCos, kSin, kPositions, kBias, kSink };

struct Heads {
  Tensor queries;
  Tensor keys;
  Tensor values;
};

Heads read_heads(Call& call) {
  const Expr count = call.positive_attribute("num_heads");
  const Expr shared = call.positive_attribute("kv_num_heads");
  if (call.has_input(kKey) || call.has_input(kValue)) {
    return {split_heads(call.input(kQuery), count), split_heads(call.input(kKey), shared),
            split_heads(call.input(kValue), shared)};
  }
  const Tensor all = split_heads(call.input(kQuery), count + shared * 2);
  return {all.slice(1, 0, count), all.slice(1, count, shared), all.slice(1, count + shared, shared)};
}

void rotate(Call& call, Heads& heads, Tensor starts, const Expr& total) {
  const Shape shape = {heads.queries.size(0), heads.queries.size(2)};
  const Tensor steps = iota(call.builder(), shape, Expr::var(1, shape[1]));
  Tensor positions = per_batch_entry(starts, shape).cast(DType::i64) + steps;
  if (call.has_input(kPositions)) {
    // A first prompt counts on from the first id.
    const Tensor given = call.input(kPositions).broadcast(shape);
    const Tensor is_first_prompt = equal(iota(call.builder(), {}, total - shape[1]), 0);
    positions = select(is_first_prompt, given.view(shape, {0, 0}) + steps, given);
  }
  const Tensor cosines = angles_at(call, call.input(kCos), positions);
  const Tensor sines = angles_at(call, call.input(kSin), positions);
  for (Tensor* x : {&heads.queries, &heads.keys}) *x = rotated(*x, cosines, sines, call.flag("rotary_interleaved"));
}

// A state is written only where the new entries go, as ONNX Runtime does when the past and the present share a buffer.
Tensor updated_state(Tensor past, Tensor added, Tensor starts, const Expr& length) {
  Builder& builder = past.builder();
  Shape gained = past.shape();
  gained[2] = length - past.size(2);
  const Tensor grown = concatenate(std::array{past, past.sibling(builder.splat(past.dtype(), gained, {}))}, 2);
  const Shape shape = added.shape();
  const Tensor positions = per_batch_entry(starts, shape) + iota(builder, shape, Expr::var(2, shape[2]), DType::i32);
  return past.sibling(builder.scatter(Op::select, grown.id(), positions.id(), added.id(), 2));
}

// For each sequence: its past up to its start, then what is new, then zeros up to `length`.
Tensor updated_cache(Call& call, Input past_input, Tensor added, Tensor starts, const Expr& length) {
  if (call.has_input(past_input) && call.builder().graph().is_state(call.input(past_input).id()))
    return updated_state(call.input_of_rank(past_input, 4), added, starts, length);
  const Shape shape = {added.size(0), added.size(1), length, added.size(3)};
  const std::vector<Expr> at = axis_vars(shape);
  const Tensor offset = iota(call.builder(), shape, at[2], DType::i32) - per_batch_entry(starts, shape);
  const Tensor placed = added.gather(2, offset, at);
  const Tensor from_start = select(offset < iota(call.builder(), {}, added.size(2), DType::i32), placed, 0);
  if (!call.has_input(past_input)) return from_start;
  const Tensor past = call.input_of_rank(past_input, 4);
  const Tensor kept = past.broadcast({shape[0], shape[1], past.size(2), shape[3]});
  return select(offset < 0, kept.view(shape, at, {past.size(2) - 1 - at[2]}), from_start);
}

std::optional<Tensor> sink_scores(Call& call, Tensor scores) {
  const bool smooth = call.int_attribute("smooth_softmax", -1) == 1;
  if (call.has_input(kSink)) return call.input(kSink).widened().reshape({scores.size(1), 1, 1});
  return smooth ? std::optional(iota(call.builder(), {}, 0, scores.dtype())) : std::nullopt;
}

Tensor group_query_attention(Call& call) {
  call.choice("k_quant_type", {"NONE"});
  call.choice("v_quant_type", {"NONE"});
  if (call.flag("qk_output")) unsupported("qk_output");
  Heads heads = read_heads(call);
  const Expr added = heads.queries.size(2);
  call.builder().require_equal(heads.keys.size(2), added, "the numbers of new keys and of queries");
  const Expr total = call.size(call.input(kTotal), "total_sequence_length");
  const Expr past = call.has_input(kPastKey) ? call.input_of_rank(kPastKey, 4).size(2) : 0;
  call.builder().require_at_most(added, total, "the number of queries");
  call.builder().require_at_most(total, past + added, "total_sequence_length");
  // A first prompt may be padded at its end, and is then shorter than what it adds.
  const Tensor last = call.input(kLastPositions).cast(DType::i32);
  const Tensor starts = maximum(last - iota(call.builder(), {}, added - 1, DType::i32), 0);

  if (call.flag("do_rotary")) {
    rotate(call, heads, starts, total);
  } else {
    call.ignore("rotary_interleaved");
  }
  const Tensor keys = updated_cache(call, kPastKey, heads.keys, starts, max(total, past));
  const Tensor values = updated_cache(call, kPastValue, heads.values, starts, max(total, past));
  call.set_output(1, keys);
  call.set_output(2, values);

  Tensor scores = attention_scores(heads.queries, keys, call.float_attribute("scale", 0));
  scores = soft_capped(scores, call.float_attribute("softcap", 0));
  if (call.has_input(kBias)) scores = scores + padded_to_keys(call.input(kBias).widened(), scores, 0);
  const Tensor age = positions_in(scores, 2) + per_batch_entry(starts, scores.shape()) - positions_in(scores, 3);
  Tensor visible = age >= 0;
  const int64_t window = call.int_attribute("local_window_size", -1);
  require(window != 0, "local_window_size must not be 0");
  if (window > 0) visible = visible & (age < static_cast<double>(window));
  const Tensor weights = attention_weights(select(visible, scores, -INFINITY), sink_scores(call, scores));
  return join_heads(weighted_values(weights, values));
}

constexpr Operator kGroupQueryOperators[] = {{"com.microsoft.GroupQueryAttention", group_query_attention}};

}  // namespace

std::span<const Operator> group_query_operators() { return kGroupQueryOperators; }

}  // namespace preheat::importer
