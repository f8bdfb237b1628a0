// ProgramBuilder's collectives.
#include <algorithm>

#include "base/error.h"
#include "program_builder.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

pb::Collective::Kind kind_of(Op op) {
  static_assert(static_cast<int>(Op::recv) - static_cast<int>(Op::all_reduce) == pb::Collective::RECV);
  return static_cast<pb::Collective::Kind>(static_cast<int>(op) - static_cast<int>(Op::all_reduce));
}

// A bool is 0 or 1, which a minimum and a maximum keep it.
pb::Collective::Reduction reduction_of(const Node& node) {
  const bool is_bool = node.dtype == DType::boolean;
  if (node.combine == Op::add) return is_bool ? pb::Collective::MAX : pb::Collective::SUM;
  if (node.combine == Op::mul) return is_bool ? pb::Collective::MIN : pb::Collective::PRODUCT;
  return node.combine == Op::min ? pb::Collective::MIN : pb::Collective::MAX;
}

uint32_t group_id(pb::Program& program, const std::vector<int>& axes) {
  for (int i = 0; i < program.groups_size(); ++i) {
    if (axes_of_group(program, i) == axes) return i;
  }
  program.add_groups()->mutable_axes()->Assign(axes.begin(), axes.end());
  return program.groups_size() - 1;
}

}  // namespace

void ProgramBuilder::add_collective(const Kernel& lowered) {
  const Node& node = (*graph_)[lowered.root];
  pb::Kernel kernel;
  pb::Collective& collective = *kernel.mutable_collective();
  collective.set_kind(kind_of(node.op));
  collective.set_group(group_id(result_.program, node.axes));
  std::string name(name_of(collective.kind()));
  kernel.set_implementation(name);
  if (node.op == Op::all_reduce || node.op == Op::reduce_scatter) {
    collective.set_reduction(reduction_of(node));
    name += fmt::format("_{}", traits_of(node.combine).name);
  }
  if (node.op == Op::broadcast && node.operands.empty()) name += "_in";
  kernel.set_name(fmt::format("{}_{}_group{}", name, name_of(node.dtype), collective.group()));
  describe_parameters(lowered.parameters, kernel);

  pb::Plan& plan = *result_.program.mutable_plan();
  codeless_launches_.emplace_back(plan.launches_size(), std::move(kernel));
  pb::Launch& launch = *plan.add_launches();
  for (const Parameter& parameter : lowered.parameters) {
    launch.add_buffers(buffer_id(parameter));
    launch.set_bytes(launch.bytes() + plan.buffers(static_cast<int>(*launch.buffers().rbegin())).max_bytes());
  }
  const Expr count = product(std::span(node.shape).subspan(has_parts(kind_of(node.op), /*of_result=*/true) ? 1 : 0));
  for (const Expr& e : {node.index.empty() ? 0 : node.index[0], Expr(node.tag), count})
    launch.add_scalar_exprs(expr_id(e));
  launch.add_grid_exprs(expr_id(node.condition));
  for (const int origin : node.origins) launch.add_origins(origin);
}

}  // namespace preheat
