// Convolutions and pools.
#include <algorithm>

#include "onnx/interpolation.h"
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

// How a kernel slides over the spatial axes of [N, C, space...].
struct Sliding {
  Shape taps;
  std::vector<Window> windows;
  Shape pad_after;
  Shape positions;

  int rank() const { return static_cast<int>(taps.size()); }
  Expr reach(int axis) const { return (taps[axis] - 1) * windows[axis].dilation + 1; }
};

std::vector<int64_t> per_axis(Call& call, const char* name, size_t count, int64_t least) {
  const std::vector<int64_t> values = call.ints_attribute(name, std::vector<int64_t>(count, least));
  require(values.size() == count && std::ranges::all_of(values, [&](int64_t value) { return value >= least; }),
          fmt::format("its {} must be {} numbers of at least {}", name, count, least));
  return values;
}

// Everything but the positions and auto_pad.
Sliding read_sliding(Call& call, Shape taps) {
  const size_t rank = taps.size();
  const std::vector<int64_t> strides = per_axis(call, "strides", rank, 1);
  const std::vector<int64_t> dilations = per_axis(call, "dilations", rank, 1);
  const std::vector<int64_t> pads = per_axis(call, "pads", 2 * rank, 0);
  Sliding sliding{.taps = std::move(taps), .pad_after = Shape(pads.begin() + rank, pads.end())};
  for (size_t axis = 0; axis < rank; ++axis) sliding.windows.push_back({strides[axis], dilations[axis], pads[axis]});
  return sliding;
}

Shape space_of(Tensor x) {
  const Shape shape = x.shape();
  return {shape.begin() + std::min(x.rank(), 2), shape.end()};
}

Sliding slide(Call& call, const Shape& space, Shape taps, bool round_up = false) {
  require(taps.size() == space.size(), "its kernel must have a size for each spatial axis");
  Sliding sliding = read_sliding(call, std::move(taps));
  const std::string auto_pad = call.choice("auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"});
  // The specification and ONNX Runtime disagree about its size.
  if (auto_pad == "VALID" && round_up) unsupported("ceil_mode=1 with auto_pad='VALID'");
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    const Expr& size = space[axis];
    Window& window = sliding.windows[axis];
    Expr& after = sliding.pad_after[axis];
    if (auto_pad == "VALID") window.pad = after = 0;
    if (auto_pad.starts_with("SAME")) {
      sliding.positions.push_back(ceil_div(size, window.stride));
      const Expr total = max((sliding.positions.back() - 1) * window.stride + sliding.reach(axis) - size, 0);
      window.pad = auto_pad == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
      after = total - window.pad;
      continue;
    }
    const Expr overhang = round_up ? window.stride - 1 : 0;
    const Expr padded = size + window.pad + after + overhang;
    call.builder().require_at_most(sliding.reach(axis), padded, "the reach of a kernel over its padded input");
    const Expr count = floor_div(padded - sliding.reach(axis), window.stride) + 1;
    // Rounding up adds no window that would start past the input.
    sliding.positions.push_back(round_up ? min(count, ceil_div(size + window.pad, window.stride)) : count);
  }
  return sliding;
}

Shape filter_taps(Call& call) {
  Shape taps = space_of(call.input_of_rank(1, 3));
  if (call.has_attribute("kernel_shape")) {
    const std::vector<int64_t> stated = per_axis(call, "kernel_shape", taps.size(), 1);
    for (size_t axis = 0; axis < taps.size(); ++axis) {
      call.builder().require_equal(stated[axis], taps[axis], "kernel_shape and the size of the filters");
    }
  }
  return taps;
}

Tensor convolve(Call& call, Tensor x, Tensor filters, const Sliding& sliding) {
  const Tensor y = x.sibling(
      call.builder().conv(x.id(), filters.id(), sliding.positions, sliding.windows, call.int_attribute("group", 1)));
  return call.has_input(2) ? y + along_channels(call.input(2), y) : y;
}

Tensor conv(Call& call) {
  return convolve(call, call.input(0), call.input(1), slide(call, space_of(call.input(0)), filter_taps(call)));
}

// [N, C, taps, positions...]: what each tap of a DeformConv reads, times its mask.
Tensor deformed_windows(Call& call, const Sliding& sliding) {
  const Tensor x = call.input(0);
  const int64_t groups = call.positive_attribute("offset_group", 1);
  call.builder().require_equal(mod(x.size(1), groups), 0, "zero and the channels left over from the offset groups");
  const auto with_positions = [&](Shape shape) {
    shape.insert(shape.end(), sliding.positions.begin(), sliding.positions.end());
    return shape;
  };
  const Expr taps = product(sliding.taps);
  const Shape points = with_positions({x.size(0), groups, taps});
  const Shape shape = with_positions({x.size(0), x.size(1), taps});
  std::vector<Expr> point = axis_vars(shape);
  std::vector<Expr> index(point.begin(), point.begin() + x.rank());
  point[1] = floor_div(point[1], floor_div(x.size(1), groups));

  const Tensor offsets = call.input_of_shape(2, with_positions({x.size(0), groups * taps * sliding.rank()}), "offset")
                             .reshape(with_positions({x.size(0), groups, taps, sliding.rank()}));
  const std::vector<Expr> at = axis_vars(points);
  const std::vector<Expr> tap = split_index(at[2], sliding.taps);
  std::vector<SampledAxis> axes;
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    const Window& window = sliding.windows[axis];
    const Expr regular = at[3 + axis] * window.stride + tap[axis] * window.dilation - window.pad;
    const Tensor moved = offsets.slice(3, axis, 1).reshape(points) + iota(x.builder(), points, regular, x.dtype());
    Taps around = taps_around(moved, {});
    around.positions = mark_outside(around.positions, x.size(2 + axis));
    axes.push_back({2 + axis, around, point, /*has_marks=*/true});
  }
  const Tensor windows = interpolate(x, shape, index, axes);
  if (!call.has_input(4)) return windows;
  const Tensor mask = call.input_of_shape(4, with_positions({x.size(0), groups * taps}), "mask");
  return windows * mask.reshape(points).view(shape, point);
}

// With its taps as further channels, it is a convolution by filters of one tap.
Tensor deform_conv(Call& call) {
  const Sliding sliding = slide(call, space_of(call.input(0)), filter_taps(call));
  const Tensor windows = deformed_windows(call, sliding);
  Shape shape = windows.shape();
  shape[1] *= shape[2];
  shape.erase(shape.begin() + 2);
  const Tensor filters = call.input(1);
  Shape pointwise(filters.rank(), 1);
  pointwise[0] = filters.size(0);
  pointwise[1] = filters.size(1) * windows.size(2);
  const Tensor y = windows.sibling(call.builder().conv(windows.reshape(shape).id(), filters.reshape(pointwise).id(),
                                                       sliding.positions, std::vector<Window>(sliding.rank()),
                                                       call.int_attribute("group", 1)));
  return call.has_input(3) ? y + along_channels(call.input(3), y) : y;
}

// Each element of the image sums, over the taps, the window that has this tap on it.
Tensor col2im(Call& call) {
  const Tensor given = call.input_of_rank(0, 3);
  const Shape space = call.sizes(call.input(1), "image_shape");
  const Shape block = call.sizes(call.input(2), "block_shape");
  limit_rank(2 + space.size() + block.size());
  for (const Expr& size : block) call.builder().require_at_most(1, size, "the least size of a block");
  const Sliding sliding = slide(call, space, block);
  Shape shape = {given.size(0), floor_div(given.size(1), product(block))};
  const Tensor x = call.input_of_shape(0, {shape[0], shape[1] * product(block), product(sliding.positions)}, "input");
  shape.insert(shape.end(), space.begin(), space.end());
  const int rank = static_cast<int>(shape.size());
  shape.insert(shape.end(), block.begin(), block.end());
  const std::vector<Expr> at = axis_vars(shape);
  std::vector<Expr> position;
  std::vector<Expr> guards;
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    const Window& window = sliding.windows[axis];
    const Expr start = at[2 + axis] + window.pad - at[rank + axis] * window.dilation;
    position.push_back(floor_div(start, window.stride));
    guards.insert(guards.end(), {start, sliding.positions[axis] - 1 - position.back(), -mod(start, window.stride)});
  }
  const Expr row = at[1] * product(block) + flatten_index(std::span(at).subspan(rank), block);
  const Tensor terms = x.view(shape, {at[0], row, flatten_index(position, sliding.positions)}, guards);
  return terms.reduce(Op::add, axes_between(rank, terms.rank()), false);
}

// [C, O/groups, taps...] to [O, C/groups, taps...], with the taps reversed.
Tensor flip_filters(Tensor filters, int64_t groups) {
  require(groups > 0, "its group must be positive");
  Shape shape = filters.shape();
  const Expr outputs = shape[1];
  shape[1] = floor_div(shape[0], groups);
  filters.builder().require_equal(shape[1] * groups, shape[0], "the channels in whole groups and in all");
  shape[0] = outputs * groups;
  const std::vector<Expr> at = axis_vars(shape);
  std::vector<Expr> index = {floor_div(at[0], outputs) * shape[1] + at[1], mod(at[0], outputs)};
  for (int axis = 2; axis < filters.rank(); ++axis) index.push_back(shape[axis] - 1 - at[axis]);
  return filters.view(std::move(shape), std::move(index));
}

// The sizes that a ConvTranspose is asked to give in place of pads, if any.
std::optional<Shape> wanted_space(Call& call, const Sliding& sliding, bool same) {
  if (call.has_attribute("output_shape")) {
    const std::vector<int64_t> sizes = call.ints_attribute("output_shape");
    // Some exporters put the batch and channels first.
    require(std::ssize(sizes) == sliding.rank() || std::ssize(sizes) == sliding.rank() + 2,
            "its output_shape must have a size for each spatial axis");
    return Shape(sizes.end() - sliding.rank(), sizes.end());
  }
  if (!same) return std::nullopt;
  Shape space = space_of(call.input(0));
  for (int axis = 0; axis < sliding.rank(); ++axis) space[axis] *= sliding.windows[axis].stride;
  return space;
}

// A plain convolution of the input, spread out with stride - 1 zeros between its elements.
Tensor conv_transpose(Call& call) {
  const Tensor x = call.input(0);
  Sliding sliding = read_sliding(call, filter_taps(call));
  require(sliding.rank() + 2 == x.rank(), "its kernel must have a size for each spatial axis");
  const std::string auto_pad = call.choice("auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const std::optional<Shape> wanted = wanted_space(call, sliding, auto_pad.starts_with("SAME"));
  const std::vector<int64_t> extra = per_axis(call, "output_padding", sliding.rank(), 0);
  Shape shape = x.shape();
  std::vector<Expr> index = axis_vars(shape);
  std::vector<Expr> guards;
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    Window& window = sliding.windows[axis];
    Expr& size = shape[2 + axis];
    size = (size - 1) * window.stride + 1;
    const Expr at = Expr::var(2 + axis, size);
    index[2 + axis] = floor_div(at, window.stride);
    guards.push_back(-mod(at, window.stride));
    const Expr unpadded = size + sliding.reach(axis) - 1 + extra[axis];
    if (auto_pad == "VALID") window.pad = sliding.pad_after[axis] = 0;
    if (wanted) {
      const Expr excess = unpadded - (*wanted)[axis];
      // The specification and ONNX Runtime disagree about its size.
      if (!call.has_attribute("output_shape") && !is_nonnegative(excess)) {
        unsupported(fmt::format("auto_pad='{}' with a stride longer than the kernel", auto_pad));
      }
      window.pad = max(auto_pad == "SAME_UPPER" ? floor_div(excess, 2) : ceil_div(excess, 2), 0);
    }
    sliding.positions.push_back(wanted ? (*wanted)[axis] : unpadded - window.pad - sliding.pad_after[axis]);
    window = {.dilation = window.dilation, .pad = sliding.reach(axis) - 1 - window.pad};
  }
  return convolve(call, x.view(shape, index, guards), flip_filters(call.input(1), call.int_attribute("group", 1)),
                  sliding);
}

Sliding slide_pool(Call& call) {
  require(call.has_attribute("kernel_shape"), "attribute 'kernel_shape' is required");
  const std::vector<int64_t> taps = per_axis(call, "kernel_shape", call.input_of_rank(0, 3).rank() - 2, 1);
  return slide(call, space_of(call.input(0)), Shape(taps.begin(), taps.end()), call.flag("ceil_mode"));
}

Tensor pool(Op combine, Tensor x, const Sliding& sliding) {
  const Scalar fill = identity_of(combine, x.dtype());
  const Tensor windows = x.sibling(x.builder().windows(x.id(), sliding.positions, sliding.taps, sliding.windows, fill));
  return windows.reduce(combine, axes_between(x.rank(), windows.rank()), false);
}

// Where in `x`, counted as a flat tensor, each window first has its `greatest` element.
Tensor positions_of_greatest(Tensor x, Tensor greatest, const Sliding& sliding, bool column_major) {
  Builder& builder = x.builder();
  const Shape space = space_of(x);
  const auto windows = [&](Tensor source, Scalar fill) {
    return x.sibling(builder.windows(source.id(), sliding.positions, sliding.taps, sliding.windows, fill));
  };
  const Tensor values = windows(x, {});
  const Scalar nowhere = Scalar::highest(DType::i64);
  const Tensor places = windows(iota(builder, x.shape(), flatten_index(axis_vars(space, 2), space)), nowhere);
  const std::vector<Expr> at = axis_vars(greatest.shape());
  const Tensor found = equal(values, greatest.view(values.shape(), at)) | is_nan(values);
  Tensor place =
      select(found, places, places.filled(nowhere)).reduce(Op::min, axes_between(x.rank(), values.rank()), false);
  if (column_major) {
    Tensor rest = place;
    place = place.filled(0);
    for (int axis = sliding.rank() - 1; axis >= 0; --axis) {
      const Tensor size = iota(builder, {}, space[axis]);
      place = place * size + scalar_op(Op::rem, {rest, size});
      rest = rest / size;
    }
  }
  return place + iota(builder, place.shape(), (at[0] * x.size(1) + at[1]) * product(space));
}

Tensor max_pool(Call& call) {
  const Tensor x = call.input(0);
  const Sliding sliding = slide_pool(call);
  const Tensor greatest = pool(Op::max, x, sliding);
  const bool column_major = call.flag("storage_order");
  if (call.output_count() > 1) call.set_output(1, positions_of_greatest(x, greatest, sliding, column_major));
  return greatest;
}

Tensor average_pool(Call& call) {
  const Tensor x = call.input(0);
  const Sliding sliding = slide_pool(call);
  const bool pads_count = call.flag("count_include_pad");
  // The taps on the input, or on the padded input. What ceil_mode adds past that never counts.
  Expr count = 1;
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    const Window& window = sliding.windows[axis];
    const Expr start = Expr::var(axis, sliding.positions[axis]) * window.stride - window.pad;
    const Expr end = x.size(2 + axis) + (pads_count ? sliding.pad_after[axis] : 0);
    const Expr first_tap = pads_count ? 0 : max(ceil_div(-start, window.dilation), 0);
    count *= min(ceil_div(end - start, window.dilation), sliding.taps[axis]) - first_tap;
  }
  return pool(Op::add, x, sliding) / iota(call.builder(), sliding.positions, count, x.dtype());
}

template <typename Sum>
Tensor lp_norm(Call& call, Sum sum) {
  const auto p = static_cast<double>(call.int_attribute("p", 2));
  require(p > 0, "p must be positive");
  return pow(sum(pow(abs(call.input(0)), p)), 1 / p);
}

Tensor lp_pool(Call& call) {
  return lp_norm(call, [&](Tensor x) { return pool(Op::add, x, slide_pool(call)); });
}

std::vector<int> spatial_axes(Call& call) { return axes_between(2, call.input_of_rank(0, 2).rank()); }

Tensor global_lp_pool(Call& call) {
  return lp_norm(call, [&](Tensor x) { return x.reduce(Op::add, spatial_axes(call)); });
}

constexpr Operator kConvOperators[] = {
    {"AveragePool", average_pool, Compute::in_f32},
    {"Col2Im", col2im, Compute::in_f32},
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
    {"DeformConv", deform_conv, Compute::in_f32},
    {"GlobalAveragePool", [](Call& call) { return call.input(0).mean(spatial_axes(call)); }, Compute::in_f32},
    {"GlobalLpPool", global_lp_pool, Compute::in_f32},
    {"GlobalMaxPool", [](Call& call) { return call.input(0).reduce(Op::max, spatial_axes(call)); }},
    {"LpPool", lp_pool, Compute::in_f32},
    {"MaxPool", max_pool},
};

}  // namespace

std::span<const Operator> conv_operators() { return kConvOperators; }

}  // namespace preheat::importer
