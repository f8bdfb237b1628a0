#include "parallel/redistribute.h"

#include <algorithm>

#include "base/error.h"
#include "ir/collectives.h"

namespace preheat::parallel {
namespace {

using Kind = Move::Kind;

class MovePlanner {
 public:
  MovePlanner(const Shape& shape, const Mesh& mesh, const Layout& from, const Layout& to)
      : shape_(shape), mesh_(mesh), now_(from), to_(to) {}

  std::vector<Move> run() && {
    while (now_ != to_) {
      if (!add_next()) fail_internal("a layout cannot be reached");
    }
    return std::move(moves_);
  }

 private:
  bool has_room(int axis) const { return to_[axis].is_split() && fits(shape_, mesh_, now_, axis, to_[axis]); }

  bool add_next() {
    const auto can_exchange = [&](int axis) {
      const int ranks = mesh_.axes[axis].size;
      return now_[axis].is_split() && has_room(axis) && can_nest(now_[axis], ranks, to_[axis], ranks);
    };
    return add(Kind::slice, [&](int axis) { return now_[axis].is_whole() && has_room(axis); }) ||
           add(Kind::reduce_scatter, [&](int axis) { return now_[axis].is_partial() && has_room(axis); }) ||
           add(Kind::all_to_all, can_exchange) ||
           add(Kind::all_reduce, [&](int axis) { return now_[axis].is_partial() && !to_[axis].is_split(); }) ||
           add(Kind::all_gather, [&](int axis) { return now_[axis].is_split() && to_[axis].is_whole(); }) ||
           add(Kind::pad, [&](int axis) { return now_[axis].is_split() && to_[axis].is_partial(); }) ||
           // What is left are splits that stand in each other's way.
           add(Kind::all_gather, [&](int axis) { return now_[axis].is_split(); }) ||
           add(Kind::mask, [&](int axis) { return now_[axis].is_whole() && to_[axis].is_partial(); });
  }

  // Inner mesh axes go first: where they split one axis with outer ones, their parts are then neighbours.
  template <typename Applies>
  bool add(Kind kind, Applies applies) {
    Move move = {.kind = kind, .before = now_, .after = now_};
    for (int axis = static_cast<int>(now_.size()); axis-- > 0;) {
      if (now_[axis] == to_[axis] || !applies(axis)) continue;
      move.after[axis] = kind == Kind::all_reduce || kind == Kind::all_gather ? Share() : to_[axis];
      move.mesh_axes.insert(move.mesh_axes.begin(), axis);
      if (kind != Kind::all_reduce) break;
    }
    if (move.mesh_axes.empty()) return false;
    now_ = move.after;
    moves_.push_back(std::move(move));
    return true;
  }

  const Shape& shape_;
  const Mesh& mesh_;
  Layout now_;
  const Layout& to_;
  std::vector<Move> moves_;
};

// One split, as it falls in what a rank holds.
struct Dealing {
  int axis = 0;
  Expr run;
  int ranks = 1;
};

NodeId slice(Builder& builder, NodeId x, const Dealing& dealing, const Expr& coordinate) {
  Shape shape = builder.shape(x);
  shape[dealing.axis] = floor_div(shape[dealing.axis], dealing.ranks);
  std::vector<Expr> index = axis_vars(shape);
  index[dealing.axis] = dealt_position(index[dealing.axis], dealing.run, dealing.ranks, coordinate);
  return builder.view(x, std::move(shape), std::move(index));
}

NodeId pad(Builder& builder, NodeId x, const Dealing& dealing, const Expr& coordinate) {
  Shape shape = builder.shape(x);
  shape[dealing.axis] *= dealing.ranks;
  std::vector<Expr> index = axis_vars(shape);
  const Expr holder = holder_of(index[dealing.axis], dealing.run, dealing.ranks);
  index[dealing.axis] = held_position(index[dealing.axis], dealing.run, dealing.ranks);
  return builder.view(x, std::move(shape), std::move(index), {holder - coordinate, coordinate - holder});
}

// Every rank's part, along a new first axis.
NodeId deal(Builder& builder, NodeId x, const Dealing& dealing) {
  Shape shape = builder.shape(x);
  shape[dealing.axis] = floor_div(shape[dealing.axis], dealing.ranks);
  shape.insert(shape.begin(), dealing.ranks);
  const std::vector<Expr> vars = axis_vars(shape);
  std::vector<Expr> index(vars.begin() + 1, vars.end());
  index[dealing.axis] = dealt_position(index[dealing.axis], dealing.run, dealing.ranks, vars[0]);
  return builder.view(x, std::move(shape), std::move(index));
}

// The reverse.
NodeId collect(Builder& builder, NodeId parts, const Dealing& dealing) {
  Shape shape = builder.shape(parts);
  shape.erase(shape.begin());
  shape[dealing.axis] *= dealing.ranks;
  std::vector<Expr> index = axis_vars(shape);
  const Expr position = index[dealing.axis];
  index[dealing.axis] = held_position(position, dealing.run, dealing.ranks);
  index.insert(index.begin(), holder_of(position, dealing.run, dealing.ranks));
  return builder.view(parts, std::move(shape), std::move(index));
}

NodeId add_first_axis(Builder& builder, NodeId x) {
  Shape shape = builder.shape(x);
  shape.insert(shape.begin(), 1);
  return builder.broadcast(x, std::move(shape));
}

NodeId drop_first_axis(Builder& builder, NodeId x) {
  const Shape shape(builder[x].shape.begin() + 1, builder[x].shape.end());
  std::vector<Expr> index = axis_vars(shape);
  index.insert(index.begin(), 0);
  return builder.view(x, shape, std::move(index));
}

}  // namespace

std::vector<Move> plan_moves(const Shape& shape, const Mesh& mesh, const Layout& from, const Layout& to) {
  return MovePlanner(shape, mesh, from, to).run();
}

int64_t traffic_of(std::span<const Move> moves, DType dtype, const Shape& shape, const Mesh& mesh) {
  int64_t total = 0;
  for (const Move& move : moves) {
    if (move.kind < Kind::all_reduce) continue;
    const int ranks = mesh.group_size(move.mesh_axes);
    const int64_t held = most_bytes(dtype, local_shape(shape, mesh, move.before));
    const int64_t to_others = move.kind == Kind::all_gather ? held * (ranks - 1) : held - held / ranks;
    total += move.kind == Kind::all_reduce ? 2 * to_others : to_others;
  }
  return total;
}

NodeId add_move(Builder& builder, NodeId part, const Move& move) {
  const Mesh& mesh = builder.graph().mesh;
  const int axis = move.mesh_axes[0];
  const Share& before = move.before[axis];
  const Share& after = move.after[axis];
  const Dealing old_split = {before.axis, local_run(mesh, move.after, before), mesh.axes[axis].size};
  const Dealing new_split = {after.axis, local_run(mesh, move.before, after), mesh.axes[axis].size};
  const Group& group = move.mesh_axes;
  switch (move.kind) {
    case Kind::slice: return slice(builder, part, new_split, coordinate_on(builder, axis));
    case Kind::pad: return pad(builder, part, old_split, coordinate_on(builder, axis));
    case Kind::mask:
      return builder.view(part, builder.shape(part), axis_vars(builder.shape(part)), {-coordinate_on(builder, axis)});
    case Kind::all_reduce: return all_reduce(builder, before.combine, part, group);
    case Kind::reduce_scatter:
      return drop_first_axis(builder,
                             reduce_scatter(builder, before.combine, deal(builder, part, new_split), 0, group));
    case Kind::all_to_all:
      return collect(builder, all_to_all(builder, deal(builder, part, new_split), 0, 0, group), old_split);
    case Kind::all_gather:
      return collect(builder, all_gather(builder, add_first_axis(builder, part), 0, group), old_split);
  }
  fail_internal("an unknown move");
}

}  // namespace preheat::parallel
