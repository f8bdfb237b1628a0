// The steps that the attention operators share. Queries, keys and values are [batch, heads, sequence, head size], and
// scores are [batch, query heads, queries, keys]. Scores and their softmax are at least f32.
#pragma once

#include "onnx/call.h"

namespace preheat::importer {

// From and to [batch, sequence, heads * head size].
Tensor split_heads(Tensor x, const Expr& heads);
Tensor join_heads(Tensor x);

// Each head of `keys` serves a run of query heads. A `scale` of 0 means 1/sqrt(head size).
Tensor attention_scores(Tensor queries, Tensor keys, double scale);
// Squashes into (-cap, cap). A `cap` of 0 means none.
Tensor soft_capped(Tensor scores, double cap);
// The position along `axis` of each score.
Tensor positions_in(Tensor scores, int axis);
// A vector with a value for each batch entry, broadcast to `shape`.
Tensor per_batch_entry(Tensor vector, const Shape& shape);
// Query i sees the keys up to past + i.
Tensor causally_masked(Tensor scores, const Expr& past);
// Broadcasts a mask or bias to the scores. Where it ends before the keys do, it is `fill`.
Tensor padded_to_keys(Tensor mask, Tensor scores, double fill);
// The softmax over the keys. `sink` is one more score, of a key with no value.
Tensor attention_weights(Tensor scores, std::optional<Tensor> sink = {});
// In the dtype of `values`.
Tensor weighted_values(Tensor weights, Tensor values);

// The rows of a [positions, angles] table at [batch, sequence] positions.
Tensor angles_at(Call& call, Tensor table, Tensor positions);
// Turns the leading pairs of each head by angles given as [batch, sequence, pairs]. A pair is two neighbours if
// `interleaved`, and otherwise one element from each half of the part that turns.
Tensor rotated(Tensor x, Tensor cosines, Tensor sines, bool interleaved);

}  // namespace preheat::importer
