// ProgramBuilder's tensors that a training step changes.
#include <algorithm>

#include "ir/collectives.h"
#include "ir/interpreter.h"
#include "program_builder.h"

namespace preheat {
namespace {

void describe_trained(const Trained& tensor, pb::Trained& stored) {
  static_assert(static_cast<int>(Trained::Role::step) == pb::Trained::STEP);
  stored.set_name(tensor.name);
  stored.set_role(static_cast<pb::Trained::Role>(tensor.role));
  stored.set_dtype(static_cast<uint32_t>(tensor.dtype));
  stored.set_model_dtype(static_cast<uint32_t>(tensor.initial ? tensor.initial->dtype : tensor.dtype));
  stored.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
  stored.mutable_stages()->Assign(tensor.stages.begin(), tensor.stages.end());
  for (const auto& [mesh_axis, axis, run] : tensor.splits) {
    pb::Trained::Split& split = *stored.add_splits();
    split.set_mesh_axis(mesh_axis);
    split.set_axis(axis);
    split.set_run(run);
  }
}

NodeId add_initial_part(Builder& builder, const Trained& tensor, const Shape& shape) {
  Node part = {.op = Op::weight, .dtype = tensor.initial->dtype, .shape = shape, .data = tensor.initial};
  if (!tensor.splits.empty()) part.index = axis_vars(shape);
  for (auto split = tensor.splits.rbegin(); split != tensor.splits.rend(); ++split) {
    const int others = builder.graph().mesh.axes[split->mesh_axis].size - 1;
    Expr& position = part.index[split->axis];
    position += (floor_div(position, split->run) * others + coordinate_on(builder, split->mesh_axis)) * split->run;
  }
  return builder.graph().add(std::move(part));
}

}  // namespace

void ProgramBuilder::add_trained() {
  if (graph_->trained.empty()) return;
  pb::Program& program = result_.program;
  for (const Trained& tensor : graph_->trained) describe_trained(tensor, *program.add_trained());
  const auto initial = std::make_shared<Graph>(graph_->without_nodes());
  Builder builder(*initial);
  for (NodeId id = 0; id < graph_->size(); ++id) {
    const Node& node = (*graph_)[id];
    if (node.trained < 0) continue;
    buffers_[id] = add_buffer(pb::Buffer::STATE, node.dtype, node.shape);
    program.mutable_plan()->mutable_buffers()->rbegin()->set_index(node.trained);
    const Trained& tensor = graph_->trained[node.trained];
    if (!tensor.initial) continue;
    const Parameter part = {.node = add_initial_part(builder, tensor, node.shape), .dtype = node.dtype};
    const uint32_t buffer = add_buffer(pb::Buffer::WEIGHT, node.dtype, node.shape);
    program.mutable_trained(node.trained)->set_initial_buffer(buffer);
    result_.weights.push_back({.buffer = static_cast<int>(buffer),
                               .make = [initial, part](int rank) { return make_weight(*initial, part, rank); },
                               .mesh_axes = mesh_axes_behind(*initial, part.node),
                               .is_initial = true});
  }
}

}  // namespace preheat
