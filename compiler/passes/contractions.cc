#include <algorithm>
#include <numeric>
#include <utility>

#include "passes/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace preheat {
namespace {

// With fewer output channels in a group than this, most of each tile would be padding.
constexpr int64_t kNarrowGroup = 4;
// With fewer input channels than this, a tap is too short a run to be worth its own bounds check.
constexpr int64_t kFewChannels = 16;

// Tiled products sum in f32.
bool has_tiled_form(DType dtype) { return dtype == DType::f32 || is_half(dtype); }

NodeId sum_of_products(Builder& builder, NodeId a, NodeId b, int kept_axes) {
  const DType dtype = builder.dtype(a);
  const DType wide = is_half(dtype) ? DType::f32 : dtype;
  std::vector<int> axes(builder.rank(a) - kept_axes);
  std::iota(axes.begin(), axes.end(), kept_axes);
  const NodeId products = builder.scalar(Op::mul, {builder.cast(a, wide), builder.cast(b, wide)});
  return builder.cast(builder.reduce(Op::add, products, std::move(axes)), dtype);
}

NodeId matmul_as_reduction(Builder& builder, const Node& matmul) {
  Shape space = matmul.shape;
  space.push_back(builder.shape(matmul.operands[0]).back());
  std::vector<Expr> left = axis_vars(space);
  std::vector<Expr> right = left;
  left.erase(left.end() - 2);
  right.erase(right.end() - 3);
  std::swap(right[right.size() - 2], right.back());
  const NodeId a = builder.view(matmul.operands[0], space, std::move(left));
  const NodeId b = builder.view(matmul.operands[1], space, std::move(right));
  return sum_of_products(builder, a, b, matmul.rank());
}

NodeId conv_as_reduction(Builder& builder, const Node& conv) {
  const Shape filters = builder.shape(conv.operands[1]);
  const Shape positions(conv.shape.begin() + 2, conv.shape.end());
  const Shape taps(filters.begin() + 2, filters.end());
  const NodeId windows = builder.windows(conv.operands[0], positions, taps, conv.windows, {});

  // The axes: N, O, positions..., C/groups, taps...
  Shape space = conv.shape;
  space.insert(space.end(), filters.begin() + 1, filters.end());
  const std::vector<Expr> vars = axis_vars(space);
  std::vector<Expr> in_windows = vars;
  in_windows[1] = floor_div(vars[1], floor_div(filters[0], conv.groups)) * filters[1] + vars[conv.rank()];
  in_windows.erase(in_windows.begin() + conv.rank());
  std::vector<Expr> in_filters = {vars[1]};
  in_filters.insert(in_filters.end(), vars.begin() + conv.rank(), vars.end());
  const NodeId a = builder.view(windows, space, std::move(in_windows));
  const NodeId b = builder.view(conv.operands[1], space, std::move(in_filters));
  return sum_of_products(builder, a, b, conv.rank());
}

// Without bounds checks, a row of taps and their channels are one contiguous run.
NodeId pad_explicitly(Builder& builder, Node conv) {
  const Shape image = builder.shape(conv.operands[0]);
  const Shape filters = builder.shape(conv.operands[1]);
  std::vector<Expr> before(conv.rank());
  std::vector<Expr> after(conv.rank());
  for (int axis = 2; axis < conv.rank(); ++axis) {
    Window& window = conv.windows[axis - 2];
    const Expr reach = (conv.shape[axis] - 1) * window.stride + (filters[axis] - 1) * window.dilation + 1;
    before[axis] = std::exchange(window.pad, 0);
    after[axis] = max(reach - before[axis] - image[axis], 0);
  }
  conv.operands[0] = builder.pad(conv.operands[0], before, after);
  return builder.add(std::move(conv));
}

std::optional<NodeId> legalize(Builder& builder, const Node& node, bool has_depthwise_form) {
  if (node.op == Op::matmul && !has_tiled_form(node.dtype)) return matmul_as_reduction(builder, node);
  if (node.op != Op::conv) return std::nullopt;
  const bool is_depthwise = node.shape[1] == node.groups && builder.shape(node.operands[1])[1] == 1;
  const bool narrow = !(is_depthwise && has_depthwise_form) && node.groups > 1 &&
                      bounds(node.shape[1]).high < kNarrowGroup * node.groups;
  if (narrow || !has_tiled_form(node.dtype)) return conv_as_reduction(builder, node);
  const bool few_channels = node.groups == 1 && bounds(builder.shape(node.operands[1])[1]).high < kFewChannels;
  return few_channels ? std::optional(pad_explicitly(builder, node)) : std::nullopt;
}

}  // namespace

Graph legalize_contractions(const Graph& graph, DeviceKind device) {
  ConstantAnalysis constants(graph);
  return rewrite_graph(graph, [&](Builder& builder, const Node& node, NodeId old_id) {
    const bool has_filters = node.op == Op::conv && constants.holds_data(graph[old_id].operands[1]);
    return legalize(builder, node, device == DeviceKind::cpu && has_filters);
  });
}

}  // namespace preheat
