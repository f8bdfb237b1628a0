// Appends collectives to a graph that has a mesh. The primitives themselves split and join only along a leading axis,
// so these put views around them. A group is mesh axes, rising, and a group of one rank adds nothing.
#pragma once

#include <vector>

#include "ir/builder.h"

namespace preheat {

using Group = std::vector<int>;

// The dim that is the rank's coordinate, which the first use declares. That must come before any host step.
Expr coordinate_on(Builder& builder, int mesh_axis);
// The rank's position in its group.
Expr position_in(Builder& builder, const Group& group);

NodeId all_reduce(Builder& builder, Op combine, NodeId x, const Group& group);
// The members' tensors, joined along `axis` in the order of the group.
NodeId all_gather(Builder& builder, NodeId x, int axis, const Group& group);
// The rank's part, along `axis`, of what all_reduce() gives.
NodeId reduce_scatter(Builder& builder, Op combine, NodeId x, int axis, const Group& group);
// Each member gets its part along `split_axis` of every member's tensor, and joins them along `join_axis`.
NodeId all_to_all(Builder& builder, NodeId x, int split_axis, int join_axis, const Group& group);

// The tensor of the member at position `root`.
NodeId broadcast_from(Builder& builder, NodeId x, int root, const Group& group);
// The same, in a stage that the root is not in, and so has no tensor to give.
NodeId receive_broadcast(Builder& builder, DType dtype, Shape shape, int root, const Group& group);

// `peer` is a coordinate on the mesh axis. Between two ranks, the n-th send meets the n-th recv, and their tags must be
// equal.
void send(Builder& builder, NodeId x, int mesh_axis, const Expr& peer, int64_t tag);
NodeId recv(Builder& builder, DType dtype, Shape shape, int mesh_axis, const Expr& peer, int64_t tag);

}  // namespace preheat
