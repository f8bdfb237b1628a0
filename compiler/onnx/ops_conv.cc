// Convolutions and pools.
#include <algorithm>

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
  require(std::ssize(taps) + 2 == call.input(0).rank(), "its kernel must have a size for each spatial axis");
  const std::vector<int64_t> strides = per_axis(call, "strides", rank, 1);
  const std::vector<int64_t> dilations = per_axis(call, "dilations", rank, 1);
  const std::vector<int64_t> pads = per_axis(call, "pads", 2 * rank, 0);
  Sliding sliding{.taps = std::move(taps), .pad_after = Shape(pads.begin() + rank, pads.end())};
  for (size_t axis = 0; axis < rank; ++axis) sliding.windows.push_back({strides[axis], dilations[axis], pads[axis]});
  return sliding;
}

Sliding slide(Call& call, Shape taps, bool round_up) {
  Sliding sliding = read_sliding(call, std::move(taps));
  const std::string auto_pad = call.choice("auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"});
  // The specification and ONNX Runtime disagree about its size.
  if (auto_pad == "VALID" && round_up) unsupported("ceil_mode=1 with auto_pad='VALID'");
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    const Expr size = call.input(0).size(2 + axis);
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
  const Shape shape = call.input_of_rank(1, 3).shape();
  Shape taps(shape.begin() + 2, shape.end());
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
  return convolve(call, call.input(0), call.input(1), slide(call, filter_taps(call), /*round_up=*/false));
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

// A plain convolution of the input, spread out with stride - 1 zeros between its elements.
Tensor conv_transpose(Call& call) {
  const Tensor x = call.input(0);
  Sliding sliding = read_sliding(call, filter_taps(call));
  call.choice("auto_pad", {"NOTSET"});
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
    sliding.positions.push_back(size + sliding.reach(axis) - 1 + extra[axis] - window.pad - sliding.pad_after[axis]);
    window = {.dilation = window.dilation, .pad = sliding.reach(axis) - 1 - window.pad};
  }
  return convolve(call, x.view(shape, index, guards), flip_filters(call.input(1), call.int_attribute("group", 1)),
                  sliding);
}

Sliding slide_pool(Call& call) {
  require(call.has_attribute("kernel_shape"), "attribute 'kernel_shape' is required");
  const std::vector<int64_t> taps = per_axis(call, "kernel_shape", call.input_of_rank(0, 3).rank() - 2, 1);
  return slide(call, Shape(taps.begin(), taps.end()), call.flag("ceil_mode"));
}

Tensor pool(Op combine, Tensor x, const Sliding& sliding) {
  const Scalar fill = identity_of(combine, x.dtype());
  const Tensor windows = x.sibling(x.builder().windows(x.id(), sliding.positions, sliding.taps, sliding.windows, fill));
  return windows.reduce(combine, axes_between(x.rank(), windows.rank()), false);
}

Tensor max_pool(Call& call) {
  call.ignore("storage_order");  // of the Indices output, which is refused
  return pool(Op::max, call.input(0), slide_pool(call));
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

constexpr Operator kOperators[] = {
    {"AveragePool", average_pool, Compute::in_f32},
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
    {"GlobalAveragePool", [](Call& call) { return call.input(0).mean(spatial_axes(call)); }, Compute::in_f32},
    {"GlobalLpPool", global_lp_pool, Compute::in_f32},
    {"GlobalMaxPool", [](Call& call) { return call.input(0).reduce(Op::max, spatial_axes(call)); }},
    {"LpPool", lp_pool, Compute::in_f32},
    {"MaxPool", max_pool},
};

}  // namespace

std::span<const Operator> conv_operators() { return kOperators; }

}  // namespace preheat::importer
