// How a tensor lies on the ranks of a mesh.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace preheat::parallel {

// What the ranks along one mesh axis each have of a tensor.
struct Share {
  enum class Kind { whole, split, partial };
  Kind kind = Kind::whole;
  // split: runs of this many positions along `axis` go to the ranks in turn. Most often each rank gets one run. With
  // more, the heads stay split within a fused projection, and within an axis that merges batch and heads.
  int axis = 0;
  Expr run;
  Op combine = Op::add;  // partial: the tensor is this reduction of the ranks' tensors

  static Share split(int axis, Expr run) { return {.kind = Kind::split, .axis = axis, .run = std::move(run)}; }
  static Share partial(Op combine = Op::add) { return {.kind = Kind::partial, .combine = combine}; }

  bool is_whole() const { return kind == Kind::whole; }
  bool is_split() const { return kind == Kind::split; }
  bool is_partial() const { return kind == Kind::partial; }
  auto operator<=>(const Share&) const = default;
};

// One share for each mesh axis.
using Layout = std::vector<Share>;

// Nothing unless it can be proved that nothing is left over.
std::optional<Expr> exact_quotient(const Expr& a, const Expr& divisor);

// Whether two splits can hold at once: along one axis, one must deal whole rounds of the other.
bool can_nest(const Share& a, int a_ranks, const Share& b, int b_ranks);
// Whether `share` divides the tensor, and nests with what the layout says of the other mesh axes.
bool fits(const Shape& shape, const Mesh& mesh, const Layout& layout, int mesh_axis, const Share& share);

// The mesh axes that split `axis`, the one with the longest runs first.
std::vector<int> splits_along(const Mesh& mesh, const Layout& layout, int axis);

// Splits of axes past the last are ignored, here and below.
Shape local_shape(Shape shape, const Mesh& mesh, const Layout& layout);
// How long a run of `split` is in a rank's part of the tensor.
Expr local_run(const Mesh& mesh, const Layout& layout, const Share& split);

// Where the `position`-th element that a rank is dealt lies in the axis, and the reverse.
Expr dealt_position(const Expr& position, const Expr& run, int ranks, const Expr& coordinate);
Expr holder_of(const Expr& position, const Expr& run, int ranks);
Expr held_position(const Expr& position, const Expr& run, int ranks);

// From an index into the part of the rank with these coordinates to one into the tensor.
std::vector<Expr> whole_index(std::vector<Expr> index, const Mesh& mesh, const Layout& layout,
                              std::span<const Expr> coordinates);
// The reverse, for an element that the first rank holds.
std::vector<Expr> first_rank_index(std::vector<Expr> index, const Shape& shape, const Mesh& mesh, const Layout& layout);

// At the dims' upper bounds, and small enough that many can be added.
int64_t most_bytes(DType dtype, const Shape& shape);

}  // namespace preheat::parallel
