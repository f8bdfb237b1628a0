#include <algorithm>

#include "autodiff/rules.h"
#include "autodiff/view_transpose.h"

namespace preheat::autodiff {
namespace {

Tensor swapped(Tensor x) {
  std::vector<int> order = axes_between(0, x.rank());
  std::swap(order[x.rank() - 2], order.back());
  return x.transpose(order);
}

// An operand of a matmul, as a view that lacks the batch axes along which it only repeats its source. Summing over
// those is then part of a product's depth, and no gradient is stored for each batch.
struct Unrepeated {
  NodeId source = 0;
  std::vector<int> kept;
  std::vector<int> repeated;
  std::vector<Expr> index;
  std::vector<Expr> guards;
};

Unrepeated without_repeats(const Node& operand, NodeId id) {
  const bool is_view = operand.op == Op::view;
  Unrepeated view = {.source = is_view ? operand.operands[0] : id,
                     .index = is_view ? operand.index : axis_vars(operand.shape),
                     .guards = operand.guards};
  std::vector<Expr> renumbered(operand.rank());
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const auto has_it = [&](const Expr& e) { return uses_var(e, axis); };
    const bool is_batch = axis < operand.rank() - 2;
    if (is_batch && std::ranges::none_of(view.index, has_it) && std::ranges::none_of(view.guards, has_it)) {
      view.repeated.push_back(axis);
      continue;
    }
    renumbered[axis] = Expr::var(static_cast<int>(axis - view.repeated.size()), operand.shape[axis]);
    if (is_batch) view.kept.push_back(axis);
  }
  view.index = substitute_all(view.index, renumbered);
  view.guards = substitute_all(view.guards, renumbered);
  return view;
}

// [batch..., R, C] to [kept..., repeated * R, C].
Tensor stacked(Tensor x, const Unrepeated& view) {
  std::vector<int> order = view.kept;
  order.insert(order.end(), view.repeated.begin(), view.repeated.end());
  order.insert(order.end(), {x.rank() - 2, x.rank() - 1});
  x = x.transpose(order);
  Shape shape = x.shape();
  const Expr rows = product(std::span(shape).subspan(view.kept.size(), view.repeated.size() + 1));
  shape.erase(shape.begin() + std::ssize(view.kept), shape.end() - 1);
  shape.insert(shape.end() - 1, rows);
  return view.repeated.empty() ? x : x.reshape(shape);
}

void pull_back_factor(Pullback& pull, int side) {
  const NodeId id = pull.node.operands[side];
  const Unrepeated view = without_repeats(pull.builder()[id], id);
  const Shape source = pull.builder().shape(view.source);
  // The gradient is rows^T columns.
  const Tensor rows = stacked(side == 0 ? swapped(pull.gradient) : pull.operand(0), view);
  const Tensor columns = stacked(side == 0 ? swapped(pull.operand(1)) : pull.gradient, view);
  // The product is made the way round that the source lies, so that nothing transposes it.
  const bool lies_transposed = stride_in(flatten_index(view.index, source), rows.rank() - 2) == Expr(1);
  const Tensor term = lies_transposed ? swapped(swapped(columns).matmul(rows)) : swapped(rows).matmul(columns);
  pull.give_to(view.source, transpose_view(term, source, view.index, view.guards));
}

// A convolution as products, one for each group: [pixels, channels * taps] by [channels * taps, filters].
class ConvAsProduct {
 public:
  explicit ConvAsProduct(Pullback& pull)
      : pull_(pull),
        conv_(pull.node),
        filters_(pull.shape_of(1)),
        positions_(conv_.shape.begin() + 2, conv_.shape.end()),
        taps_(filters_.begin() + 2, filters_.end()),
        per_group_(floor_div(filters_[0], conv_.groups)),
        pixels_(conv_.shape[0] * product(positions_)),
        depth_(filters_[1] * product(taps_)) {
    patches_ = {conv_.groups, conv_.shape[0]};
    patches_.insert(patches_.end(), positions_.begin(), positions_.end());
    patches_.insert(patches_.end(), filters_.begin() + 1, filters_.end());
    const std::vector<Expr> at = axis_vars(patches_);
    const size_t channel = 2 + positions_.size();
    index_ = {at[1], at[0] * filters_[1] + at[channel]};
    for (size_t axis = 0; axis < positions_.size(); ++axis) {
      const Window& window = conv_.windows[axis];
      index_.push_back(at[2 + axis] * window.stride + at[channel + 1 + axis] * window.dilation - window.pad);
      guards_.insert(guards_.end(), {index_.back(), pull.shape_of(0)[2 + axis] - 1 - index_.back()});
    }
  }

  Tensor of_filters() const {
    const Tensor patches = pull_.operand(0).view(patches_, index_, guards_).reshape({conv_.groups, pixels_, depth_});
    return swapped(by_pixel()).matmul(patches).reshape(filters_);
  }

  Tensor of_image() const {
    const Tensor patches = by_pixel().matmul(pull_.operand(1).reshape({conv_.groups, per_group_, depth_}));
    return transpose_view(patches.reshape(patches_), pull_.shape_of(0), index_, guards_);
  }

 private:
  // The result's gradient, as [groups, pixels, filters].
  Tensor by_pixel() const {
    const Tensor grouped = pull_.gradient.reshape({conv_.shape[0], conv_.groups, per_group_, product(positions_)});
    return grouped.transpose({1, 0, 3, 2}).reshape({conv_.groups, pixels_, per_group_});
  }

  Pullback& pull_;
  const Node& conv_;
  const Shape filters_;
  const Shape positions_;
  const Shape taps_;
  const Expr per_group_;
  const Expr pixels_;
  const Expr depth_;
  Shape patches_;  // groups, images, positions..., channels, taps...
  std::vector<Expr> index_;
  std::vector<Expr> guards_;
};

// Without strides, the image's gradient is a convolution by the mirrored filters, which stores no patches.
Tensor convolve_back(Pullback& pull) {
  const Shape image = pull.shape_of(0);
  const Shape filters = pull.shape_of(1);
  Shape mirrored = filters;
  mirrored[0] = image[1];
  mirrored[1] = floor_div(filters[0], pull.node.groups);
  const std::vector<Expr> at = axis_vars(mirrored);
  std::vector<Expr> index = {floor_div(at[0], filters[1]) * mirrored[1] + at[1], mod(at[0], filters[1])};
  std::vector<Window> windows = pull.node.windows;
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    index.push_back(filters[2 + axis] - 1 - at[2 + axis]);
    windows[axis].pad = (filters[2 + axis] - 1) * windows[axis].dilation - windows[axis].pad;
  }
  const Tensor flipped = pull.operand(1).view(mirrored, index);
  return flipped.sibling(pull.builder().conv(pull.gradient.id(), flipped.id(), {image.begin() + 2, image.end()},
                                             windows, pull.node.groups));
}

}  // namespace

void pull_back_matmul(Pullback& pull) {
  // The right operand is most often the weight, after whose gradient the left one can go.
  for (const int side : {1, 0}) {
    if (pull.wants(side)) pull_back_factor(pull, side);
  }
}

void pull_back_conv(Pullback& pull) {
  const ConvAsProduct products(pull);
  if (pull.wants(1)) pull.give(1, products.of_filters());
  if (!pull.wants(0)) return;
  const bool is_dense = std::ranges::all_of(pull.node.windows, [](const Window& one) { return one.stride == 1; });
  pull.give(0, is_dense ? convolve_back(pull) : products.of_image());
}

}  // namespace preheat::autodiff
