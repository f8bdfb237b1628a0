// Operators that rearrange all of a tensor's elements.
#include <algorithm>

#include "onnx/operators.h"

namespace preheat::importer {
namespace {

Tensor reshape(Call& call) {
  const Tensor x = call.input(0);
  const std::optional<Shape> wanted = call.moved_list("shape", 5, 1);
  require(wanted.has_value(), "it needs a shape");
  Shape shape = *wanted;
  const bool zero_is_a_size = call.flag("allowzero");
  std::optional<int> inferred;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Expr& size = shape[axis];
    if (size == -1) {
      require(!inferred, "its shape may have only one -1");
      inferred = axis;
      size = 1;
    } else if (size == 0 && !zero_is_a_size) {
      require(axis < x.rank(), "a 0 in its shape must have an axis to copy");
      size = x.size(axis);
    } else if (zero_is_a_size) {
      require(bounds(size).high >= 0, "its shape may have no size below -1");
    } else if (!(axis < x.rank() && size == x.size(axis))) {
      // A size that came out as 0 or -1 at run time would mean something else, unless the 0 copies a 0.
      require(bounds(size).high > 0, "its shape may have no size below -1");
      const Expr least = axis < x.rank() ? min(x.size(axis), 1) : 1;
      call.builder().require_at_most(least, size, "the least size that a reshape takes literally");
    }
  }
  if (inferred) {
    // Sizes on both sides cancel first, so that an empty batch does not leave 0/0.
    Shape given = x.shape();
    Expr divisor = 1;
    for (const Expr& size : shape) {
      if (const auto same = std::ranges::find(given, size); same != given.end()) {
        given.erase(same);
      } else {
        divisor *= size;
      }
    }
    shape[*inferred] = floor_div(product(given), divisor);
  }
  return x.reshape(std::move(shape));
}

Tensor flatten(Call& call) {
  const Tensor x = call.input(0);
  const Shape shape = x.shape();
  const int64_t given = call.int_attribute("axis", 1);
  const int axis = given == x.rank() ? x.rank() : axis_in(given, x.rank());
  return x.reshape({product(std::span(shape).first(axis)), product(std::span(shape).subspan(axis))});
}

Tensor squeeze(Call& call) {
  const Tensor x = call.input(0);
  const std::vector<int> axes = call.moved_axes(13, 1, x.rank()).value_or(std::vector<int>());
  Shape shape;
  std::vector<Expr> index(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr size = x.size(axis);
    if (axes.empty() ? size == 1 : std::ranges::count(axes, axis) > 0) {
      call.builder().require_equal(size, 1, "the size of a squeezed axis and 1");
      continue;
    }
    // The result's rank is fixed here, so a size of 1 at run time cannot be honoured.
    if (axes.empty() && is_equal(size, 1) != Answer::no) {
      call.builder().require_at_most(2 * min(size, 1), size,
                                     "the least size, but for 0, that a Squeeze without axes keeps");
    }
    index[axis] = Expr::var(static_cast<int>(shape.size()), size);
    shape.push_back(size);
  }
  return x.view(std::move(shape), std::move(index));
}

Tensor unsqueeze(Call& call) {
  const Tensor x = call.input(0);
  const auto given = call.opset() >= 13 ? call.integers(call.input(1), "axes") : call.ints_attribute("axes");
  Shape shape(x.rank() + given.size(), 1);
  const std::vector<int> axes = axes_in(given, static_cast<int>(shape.size()));
  std::vector<Expr> index;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (std::ranges::count(axes, axis) > 0) continue;
    shape[axis] = x.size(static_cast<int>(index.size()));
    index.push_back(Expr::var(axis, shape[axis]));
  }
  return x.view(std::move(shape), std::move(index));
}

Tensor transpose(Call& call) {
  const Tensor x = call.input(0);
  std::vector<int> order = axes_between(0, x.rank());
  std::ranges::reverse(order);
  if (call.has_attribute("perm")) order = axes_in(call.ints_attribute("perm"), x.rank());
  require(std::ssize(order) == x.rank(), "its perm must list every axis");
  return x.transpose(order);
}

Tensor expand(Call& call) {
  const Tensor x = call.input(0);
  const Shape wanted = call.sizes(call.input(1), "shape");
  const Tensor spread = spread_short_axes(x, wanted);
  return spread.broadcast(call.builder().broadcast_shape(spread.shape(), wanted));
}

Tensor tile(Call& call) {
  const Tensor x = call.input(0);
  Shape shape = call.sizes(call.input(1), "repeats");
  require(std::ssize(shape) == x.rank(), "its repeats must have one count for each axis");
  std::vector<Expr> index;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] *= x.size(axis);
    index.push_back(mod(Expr::var(axis, shape[axis]), x.size(axis)));
  }
  return x.view(std::move(shape), std::move(index));
}

Tensor concat(Call& call) {
  const Tensor first = call.input(0);
  const int axis = call.axis_attribute(first.rank(), call.opset() < 4 ? std::optional(1) : std::nullopt);
  std::vector<NodeId> parts;
  for (const Tensor part : call.inputs()) {
    require(part.rank() == first.rank(), "its inputs must have one rank");
    if (part.size(axis) != 0) parts.push_back(part.id());
  }
  return parts.empty() ? first : first.sibling(call.builder().concat(std::move(parts), axis));
}

struct Blocks {
  int64_t size;
  bool channel_first;  // the depth axis holds [channel, row, column], not [row, column, channel]
};

Blocks read_blocks(Call& call) {
  const Blocks blocks{call.int_attribute("blocksize"), call.choice("mode", {"DCR", "CRD"}) == "CRD"};
  require(call.input(0).rank() == 4 && blocks.size > 0, "it needs an input of rank 4 and a positive blocksize");
  return blocks;
}

Tensor depth_to_space(Call& call) {
  const auto [block, channel_first] = read_blocks(call);
  const Tensor x = call.input(0);
  const Expr n = x.size(0), c = floor_div(x.size(1), Expr(block) * block), h = x.size(2), w = x.size(3);
  const Tensor spread = channel_first ? x.reshape({n, c, block, block, h, w}).transpose({0, 1, 4, 2, 5, 3})
                                      : x.reshape({n, block, block, c, h, w}).transpose({0, 3, 4, 1, 5, 2});
  return spread.reshape({n, c, h * block, w * block});
}

Tensor space_to_depth(Call& call) {
  const auto [block, channel_first] = read_blocks(call);
  const Tensor x = call.input(0);
  const Expr n = x.size(0), c = x.size(1), h = floor_div(x.size(2), block), w = floor_div(x.size(3), block);
  return x.reshape({n, c, h, block, w, block})
      .transpose(channel_first ? std::vector{0, 1, 3, 5, 2, 4} : std::vector{0, 3, 5, 1, 2, 4})
      .reshape({n, c * block * block, h, w});
}

constexpr Operator kLayoutOperators[] = {
    {"Concat", concat},
    {"DepthToSpace", depth_to_space},
    {"Expand", expand},
    {"Flatten", flatten},
    {"Identity", [](Call& call) { return call.input(0); }},
    {"Reshape", reshape},
    {"SpaceToDepth", space_to_depth},
    {"Squeeze", squeeze},
    {"Tile", tile},
    {"Transpose", transpose},
    {"Unsqueeze", unsqueeze},
};

}  // namespace

std::span<const Operator> layout_operators() { return kLayoutOperators; }

}  // namespace preheat::importer
