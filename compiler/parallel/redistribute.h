// Takes a tensor from one layout to another.
#pragma once

#include <vector>

#include "ir/builder.h"
#include "parallel/layout.h"

namespace preheat::parallel {

struct Move {
  // The first two and `mask` are views. `pad` and `mask` make a partial sum, of zeros wherever another rank has a
  // value.
  enum class Kind { slice, pad, mask, all_reduce, reduce_scatter, all_to_all, all_gather };
  Kind kind = Kind::slice;
  std::vector<int> mesh_axes;  // more than one only for all_reduce
  Layout before;
  Layout after;
};

// None between equal layouts. What shrinks a rank's part comes first, and what grows it last.
std::vector<Move> plan_moves(const Shape& shape, const Mesh& mesh, const Layout& from, const Layout& to);

// The bytes that one rank sends, where collectives are rings.
int64_t traffic_of(std::span<const Move> moves, DType dtype, const Shape& shape, const Mesh& mesh);

// `part` is the rank's part of a tensor in the move's first layout.
NodeId add_move(Builder& builder, NodeId part, const Move& move);

}  // namespace preheat::parallel
