#include "ir/collectives.h"

#include <algorithm>

#include "base/error.h"

namespace preheat {
namespace {

int size_of_group(const Builder& builder, const Group& group) { return builder.graph().mesh.group_size(group); }

// [..., parts*n, ...] to [parts, ..., n, ...].
NodeId split_off(Builder& builder, NodeId x, int axis, int parts) {
  Shape shape = builder.shape(x);
  const Expr part = floor_div(shape[axis], parts);
  builder.require_equal(part * parts, shape[axis], "an axis that is split between ranks and the sum of its parts");
  shape[axis] = part;
  shape.insert(shape.begin(), parts);
  const std::vector<Expr> vars = axis_vars(shape);
  std::vector<Expr> index(vars.begin() + 1, vars.end());
  index[axis] += vars[0] * part;
  return builder.view(x, std::move(shape), std::move(index));
}

// [parts, ..., n, ...] to [..., parts*n, ...].
NodeId join_along(Builder& builder, NodeId x, int axis) {
  const Shape source = builder.shape(x);
  Shape shape(source.begin() + 1, source.end());
  shape[axis] *= source[0];
  std::vector<Expr> index = axis_vars(shape);
  const std::vector<Expr> split = split_index(index[axis], {source[0], source[axis + 1]});
  index[axis] = split[1];
  index.insert(index.begin(), split[0]);
  return builder.view(x, std::move(shape), std::move(index));
}

// With the dtype and shape of its operand.
Node collective(const Builder& builder, Op op, NodeId x, const Group& group, Op combine = Op::add) {
  return {.op = op,
          .dtype = builder.dtype(x),
          .shape = builder.shape(x),
          .operands = {x},
          .axes = group,
          .combine = combine};
}

}  // namespace

Expr coordinate_on(Builder& builder, int mesh_axis) {
  Graph& graph = builder.graph();
  const MeshAxis& axis = graph.mesh.axes.at(mesh_axis);
  if (axis.size == 1) return 0;
  const Interval range = {0, axis.size - 1};
  const auto id = static_cast<int>(std::ranges::find(graph.dims, mesh_axis, &Dim::mesh_axis) - graph.dims.begin());
  if (id == std::ssize(graph.dims)) {
    if (id > 0 && graph.dims.back().is_set_by_step) fail_internal("a coordinate was declared after a host step");
    graph.dims.push_back({.name = "rank_" + axis.name, .range = range, .mesh_axis = mesh_axis});
  }
  return Expr::dim(id, range);
}

Expr position_in(Builder& builder, const Group& group) {
  Expr position;
  for (const int axis : group)
    position = position * builder.graph().mesh.axes[axis].size + coordinate_on(builder, axis);
  return position;
}

NodeId all_reduce(Builder& builder, Op combine, NodeId x, const Group& group) {
  return size_of_group(builder, group) == 1 ? x : builder.add(collective(builder, Op::all_reduce, x, group, combine));
}

NodeId all_gather(Builder& builder, NodeId x, int axis, const Group& group) {
  const int size = size_of_group(builder, group);
  if (size == 1) return x;
  Node node = collective(builder, Op::all_gather, x, group);
  node.shape.insert(node.shape.begin(), size);
  return join_along(builder, builder.add(std::move(node)), axis);
}

NodeId reduce_scatter(Builder& builder, Op combine, NodeId x, int axis, const Group& group) {
  const int size = size_of_group(builder, group);
  if (size == 1) return x;
  Node node = collective(builder, Op::reduce_scatter, split_off(builder, x, axis, size), group, combine);
  node.shape.erase(node.shape.begin());
  return builder.add(std::move(node));
}

NodeId all_to_all(Builder& builder, NodeId x, int split_axis, int join_axis, const Group& group) {
  const int size = size_of_group(builder, group);
  if (size == 1) return x;
  const NodeId parts = split_off(builder, x, split_axis, size);
  return join_along(builder, builder.add(collective(builder, Op::all_to_all, parts, group)), join_axis);
}

NodeId broadcast_from(Builder& builder, NodeId x, int root, const Group& group) {
  if (size_of_group(builder, group) == 1) return x;
  Node node = collective(builder, Op::broadcast, x, group);
  node.index = {root};
  return builder.add(std::move(node));
}

NodeId receive_broadcast(Builder& builder, DType dtype, Shape shape, int root, const Group& group) {
  return builder.add({.op = Op::broadcast, .dtype = dtype, .shape = std::move(shape), .index = {root}, .axes = group});
}

void send(Builder& builder, NodeId x, int mesh_axis, const Expr& peer, int64_t tag) {
  Node node = collective(builder, Op::send, x, {mesh_axis});
  node.index = {peer};
  node.tag = tag;
  builder.add(std::move(node));
}

NodeId recv(Builder& builder, DType dtype, Shape shape, int mesh_axis, const Expr& peer, int64_t tag) {
  return builder.add(
      {.op = Op::recv, .dtype = dtype, .shape = std::move(shape), .index = {peer}, .axes = {mesh_axis}, .tag = tag});
}

}  // namespace preheat
