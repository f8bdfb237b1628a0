// Resize and Upsample, one axis at a time. Sizes and coordinates are computed in f32, as ONNX Runtime does, so that
// both round a tie to the same side.
#include <cmath>

#include "onnx/elements.h"
#include "onnx/interpolation.h"
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

struct Method {
  std::string mode;
  std::string coordinates = "asymmetric";
  std::string rounding = "floor";
  Filter filter;
  bool antialias = false;
  bool exclude_outside = false;
};

struct Stretch {
  int axis = 0;
  Expr from;
  Expr to;
  Tensor scale;
  bool is_whole = true;                           // `to` is from * scale, with nothing rounded away
  Expr shrinkage;                                 // 1 / scale or more, and at least 1
  std::optional<std::pair<Tensor, Tensor>> crop;  // its start and end, as shares of the axis
};

Tensor real(Builder& builder, const Expr& value) { return iota(builder, {}, value, DType::f32); }

// Where on the input's axis each position of the output's lies.
Tensor source_coordinates(const Stretch& stretch, const std::string& rule) {
  const Tensor scale = stretch.scale;
  const Tensor at = iota(scale.builder(), {stretch.to}, Expr::var(0, stretch.to), DType::f32);
  const Tensor from = real(scale.builder(), stretch.from);
  const Tensor to = real(scale.builder(), stretch.to);
  if (rule == "asymmetric") return at / scale;
  if (rule == "tf_half_pixel_for_nn") return (at + 0.5) / scale;
  // Where the scale gives a fractional size, the specification's reference divides by that. ONNX Runtime and PyTorch
  // take the whole size.
  if (rule == "align_corners") return at * (from - 1) / maximum(to - 1, 1);
  if (stretch.crop) {
    // The specification and ONNX Runtime disagree about it.
    if (!stretch.is_whole) unsupported(fmt::format("{} with a scale that gives a fractional size", rule));
    const auto [start, end] = *stretch.crop;
    return select(to > 1, start * (from - 1) + at * (end - start) * (from - 1) / (to - 1),
                  0.5 * (start + end) * (from - 1));
  }
  const Tensor centred = (at + 0.5) / scale - 0.5;
  if (rule == "pytorch_half_pixel") return select(to > 1, centred, 0);
  return rule == "half_pixel" ? centred : from * 0.5 * (1 - to / (scale * from)) + centred;
}

Tensor nearest(Tensor coordinates, Tensor scale, const std::string& rounding) {
  if (rounding == "by_scale") return select(scale < 1, ceil(coordinates), floor(coordinates));
  if (rounding == "floor") return floor(coordinates);
  if (rounding == "ceil") return ceil(coordinates);
  const Tensor below = floor(coordinates);
  const Tensor past = coordinates - below;
  return select(rounding == "round_prefer_floor" ? past <= 0.5 : past < 0.5, below, below + 1);
}

// A filter whose weights are scaled to sum to 1, and which antialiasing widens by as much as the axis shrinks.
Tensor apply_normalised_filter(Tensor x, const Stretch& stretch, const Method& method, Tensor coordinates) {
  Builder& builder = x.builder();
  const Expr reach = method.filter.radius() * (method.antialias ? stretch.shrinkage : 1);
  const Shape taps = {2 * reach, stretch.to};
  const Tensor positions = floor(coordinates) + iota(builder, taps, Expr::var(0, taps[0]) + 1 - reach, DType::f32);
  Tensor distances = abs(positions - coordinates);
  if (method.antialias) distances = distances * minimum(stretch.scale, 1);
  Tensor counts = distances < method.filter.radius();
  if (method.exclude_outside) counts = counts & (positions >= 0) & (positions < real(builder, stretch.from));
  const Tensor weights = select(counts, method.filter.weight(distances), 0);
  const Tensor shares = (weights / weights.reduce(Op::add, {0})).cast(x.dtype());

  Shape shape = x.shape();
  shape[stretch.axis] = stretch.to;
  const std::vector<Expr> index = axis_vars(shape);
  shape.push_back(taps[0]);
  const std::vector<Expr> tap = {Expr::var(x.rank(), taps[0]), index[stretch.axis]};
  const Tensor samples = x.gather(stretch.axis, maximum(positions, 0).cast(DType::i64).view(shape, tap), index);
  return (samples * shares.view(shape, tap)).reduce(Op::add, {x.rank()}, false);
}

Tensor resize_axis(Tensor x, const Stretch& stretch, const Method& method) {
  Shape shape = x.shape();
  shape[stretch.axis] = stretch.to;
  std::vector<Expr> index = axis_vars(shape);
  const std::vector<Expr> along = {index[stretch.axis]};

  const auto factor = (stretch.to == stretch.from ? 1 : floor_div(stretch.to, stretch.from)).as_constant();
  const bool repeats = factor > 0 && stretch.from * *factor == stretch.to && stretch.is_whole && !stretch.crop;
  if (repeats && *factor == 1) return x;
  if (repeats && method.mode == "nearest" && method.coordinates == "asymmetric" && method.rounding == "floor") {
    index[stretch.axis] = floor_div(along[0], *factor);
    return x.view(std::move(shape), std::move(index));
  }

  // A gather clamps positions past the end, and would count negative ones from it.
  const Tensor coordinates = source_coordinates(stretch, method.coordinates);
  if (method.mode == "nearest") {
    const Tensor positions = maximum(nearest(coordinates, stretch.scale, method.rounding), 0).cast(DType::i64);
    return x.gather(stretch.axis, positions.view(shape, along), index);
  }
  if (!is_float(x.dtype())) unsupported("interpolating integers");
  if ((method.antialias && stretch.shrinkage != 1) || (method.exclude_outside && method.mode == "cubic")) {
    return apply_normalised_filter(x, stretch, method, coordinates);
  }
  Taps taps = taps_around(coordinates, method.filter);
  taps.positions = maximum(taps.positions, 0);
  const SampledAxis sampled{stretch.axis, taps, along};
  return interpolate(x, shape, index, {&sampled, 1});
}

std::vector<Tensor> read_scales(Call& call, int input) {
  const Tensor scales = call.input(input);
  const std::optional<int64_t> count = product(scales.shape()).as_constant();
  require(count && *count <= call.input(0).rank(), "it needs a scale or a size for each axis");
  return separate_elements(scales.cast(DType::f32));
}

std::vector<Stretch> stretches_by_scales(Call& call, const std::vector<int>& axes, const std::vector<Tensor>& scales) {
  require(scales.size() == axes.size(), "it needs a scale or a size for each axis");
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr from = call.input(0).size(axes[i]);
    const Tensor size = real(call.builder(), from);
    const std::optional<Scalar> fixed = call.scalar_if_known(scales[i], /*read_weights=*/true);
    if (!fixed) {
      const Expr to = call.size(floor(size * scales[i]).cast(DType::i64), "size");
      stretches.push_back({axes[i], from, to, scales[i], false, max(ceil_div(from, max(to, 1)), 1)});
      continue;
    }
    const double scale = fixed->real();
    require(scale > 0, "its scales must be positive");
    const Expr to = scale == 1 ? from : call.size(floor(size * scale).cast(DType::i64), "size");
    const bool is_whole =
        scale == std::floor(scale) || (from.is_constant() && scale * from.constant_term() == to.constant_term());
    const int64_t shrinkage = Scalar::of(DType::i32, std::ceil(1 / scale)).integer();
    stretches.push_back({axes[i], from, to, size.filled(scale), is_whole, shrinkage});
  }
  return stretches;
}

std::vector<Stretch> stretches_by_sizes(Call& call, const std::vector<int>& axes, const Shape& sizes) {
  require(sizes.size() == axes.size(), "it needs a scale or a size for each axis");
  Builder& builder = call.builder();
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr from = call.input(0).size(axes[i]);
    builder.require_at_most(0, sizes[i], "the least size of an axis");
    const Expr shrinkage = is_at_most(from, sizes[i]) == Answer::yes ? 1 : max(ceil_div(from, sizes[i]), 1);
    stretches.push_back({axes[i], from, sizes[i], real(builder, sizes[i]) / real(builder, from), true, shrinkage});
  }
  return stretches;
}

// Every axis takes the least or the greatest of the scales, and its size is rounded with halves going up.
std::vector<Stretch> with_one_scale(const std::vector<Stretch>& wanted, Op choose) {
  std::vector<Stretch> stretches = wanted;
  for (Stretch& stretch : stretches) {
    stretch.is_whole = false;
    for (const Stretch& other : wanted) {
      const Expr size = floor_div(2 * other.to * stretch.from + other.from, 2 * other.from);
      stretch.to = choose == Op::min ? min(stretch.to, size) : max(stretch.to, size);
      stretch.scale = binary_op(choose, stretch.scale, other.scale);
      stretch.shrinkage = max(stretch.shrinkage, other.shrinkage);
    }
  }
  return stretches;
}

// Also Resize in opset 10, where nearest rounds up along an axis that shrinks.
Tensor upsample(Call& call) {
  Method method{call.choice("mode", {"nearest", "linear"})};
  std::vector<Tensor> scales;
  if (call.opset() >= 9) {
    scales = read_scales(call, 1);
  } else {
    for (const double scale : call.floats_attribute("scales")) scales.push_back(real(call.builder(), 0).filled(scale));
  }
  Tensor x = call.input(0);
  for (const Stretch& stretch : stretches_by_scales(call, axes_between(0, x.rank()), scales)) {
    method.rounding = stretch.shrinkage == 1 ? "floor" : "by_scale";
    x = resize_axis(x, stretch, method);
  }
  return x;
}

Method read_method(Call& call) {
  Method method{call.choice("mode", {"nearest", "linear", "cubic"}),
                call.choice("coordinate_transformation_mode",
                            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                             "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
                call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})};
  const double coefficient = call.float_attribute("cubic_coeff_a", -0.75);
  if (method.mode == "cubic") method.filter.cubic_coefficient = coefficient;
  method.antialias = call.flag("antialias");
  method.exclude_outside = call.flag("exclude_outside");
  return method;
}

// What lies outside the input along any axis takes extrapolation_value.
Tensor crop_and_resize(Call& call, std::vector<Stretch> stretches, const Method& method) {
  Tensor x = call.input(0);
  const int64_t count = std::ssize(stretches);
  const Tensor roi = call.input_of_shape(1, {2 * count}, "roi").cast(DType::f32);
  for (int64_t i = 0; i < count; ++i) {
    stretches[i].crop = {roi.view({}, {i}), roi.view({}, {count + i})};
    x = resize_axis(x, stretches[i], method);
  }
  for (const Stretch& stretch : stretches) {
    const Tensor at = source_coordinates(stretch, method.coordinates);
    const Tensor outside = (at < 0) | (at > real(call.builder(), stretch.from - 1));
    x = select(outside.view(x.shape(), {Expr::var(stretch.axis, stretch.to)}),
               call.float_attribute("extrapolation_value", 0), x);
  }
  return x;
}

Tensor resize(Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Method method = read_method(call);
  Tensor x = call.input(0);
  const auto axes =
      call.has_attribute("axes") ? axes_in(call.ints_attribute("axes"), x.rank()) : axes_between(0, x.rank());
  const auto scales = call.has_input(2) ? read_scales(call, 2) : std::vector<Tensor>();
  const auto sizes = call.has_input(3) ? call.sizes(call.input(3), "sizes") : Shape();
  require(scales.empty() || sizes.empty(), "it must not have both scales and sizes");
  auto stretches = sizes.empty() ? stretches_by_scales(call, axes, scales) : stretches_by_sizes(call, axes, sizes);
  const std::string policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy != "stretch" && !sizes.empty()) {
    stretches = with_one_scale(stretches, policy == "not_larger" ? Op::min : Op::max);
  }

  if (method.coordinates == "tf_crop_and_resize") {
    // The specification multiplies a scale by the crop's length; its reference and ONNX Runtime do not.
    if (sizes.empty()) unsupported("tf_crop_and_resize with scales in place of sizes");
    return crop_and_resize(call, std::move(stretches), method);
  }
  call.ignore("extrapolation_value");
  if (call.has_input(1)) call.input(1);
  for (const Stretch& stretch : stretches) x = resize_axis(x, stretch, method);
  return x;
}

constexpr Operator kResizeOperators[] = {
    {"Resize", resize, Compute::in_f32},
    {"Upsample", upsample, Compute::in_f32},
};

}  // namespace

std::span<const Operator> resize_operators() { return kResizeOperators; }

}  // namespace preheat::importer
