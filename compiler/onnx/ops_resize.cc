// Resize and Upsample, one axis at a time. Sizes and coordinates are computed in f32, as ONNX Runtime does, so that
// both round a tie to the same side.
#include <cmath>

#include "onnx/operators.h"

namespace preheat::importer {
namespace {

struct Method {
  std::string mode;
  std::string coordinates = "asymmetric";
  std::string rounding = "floor";
  double cubic_coefficient = 0;
};

struct Stretch {
  int axis = 0;
  Expr from;
  Expr to;
  std::optional<double> scale;  // where the model gives a scale, not a size

  bool is_whole() const {
    const auto size = from.as_constant();
    return !scale || *scale == std::floor(*scale) || (size && *scale * *size == to.constant_term());
  }
};

// Where on the input's axis each position of the output's lies.
Tensor source_coordinates(Builder& builder, const Stretch& stretch, const std::string& rule) {
  const auto real = [&](const Expr& value) { return iota(builder, {stretch.to}, value, DType::f32); };
  const Tensor at = real(Expr::var(0, stretch.to));
  const Tensor from = real(stretch.from);
  const Tensor to = real(stretch.to);
  const Tensor scale = stretch.scale ? at.filled(*stretch.scale) : to / from;
  if (rule == "asymmetric") return at / scale;
  if (rule == "align_corners") {
    // The specification and ONNX Runtime disagree about it.
    if (!stretch.is_whole()) unsupported("align_corners with a scale that gives a fractional size");
    return at * (from - 1) / maximum(to - 1, 1);
  }
  const Tensor centred = (at + 0.5) / scale - 0.5;
  if (rule == "pytorch_half_pixel") return select(to > 1, centred, 0);
  return rule == "half_pixel" ? centred : from * 0.5 * (1 - to / (scale * from)) + centred;
}

Tensor nearest(Tensor coordinates, const std::string& rounding) {
  if (rounding == "floor") return floor(coordinates);
  if (rounding == "ceil") return ceil(coordinates);
  const Tensor below = floor(coordinates);
  const Tensor past = coordinates - below;
  return select(rounding == "round_prefer_floor" ? past <= 0.5 : past < 0.5, below, below + 1);
}

// Keys' kernel, at a distance of at most 2.
Tensor cubic_weight(Tensor distance, double a) {
  const Tensor near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return select(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * a);
}

Tensor resize_axis(Tensor x, const Stretch& stretch, const Method& method) {
  Builder& builder = x.builder();
  Shape shape = x.shape();
  shape[stretch.axis] = stretch.to;
  std::vector<Expr> index = axis_vars(shape);
  const std::vector<Expr> along = {index[stretch.axis]};

  const auto factor = floor_div(stretch.to, stretch.from).as_constant();
  const bool repeats = factor > 0 && stretch.from * *factor == stretch.to && stretch.scale.value_or(*factor) == *factor;
  if (repeats && *factor == 1) return x;
  if (repeats && method.mode == "nearest" && method.coordinates == "asymmetric" && method.rounding == "floor") {
    index[stretch.axis] = floor_div(along[0], *factor);
    return x.view(std::move(shape), std::move(index));
  }

  const Tensor last = iota(builder, {}, stretch.from - 1, DType::f32);
  const auto sample = [&](Tensor position) {
    const Tensor inside = clamp(position, 0, last).cast(DType::i64).view(shape, along);
    return x.sibling(builder.gather(x.id(), {stretch.axis}, {inside.id()}, index));
  };
  const Tensor coordinates = source_coordinates(builder, stretch, method.coordinates);
  if (method.mode == "nearest") return sample(nearest(coordinates, method.rounding));

  if (!is_float(x.dtype())) unsupported("interpolating integers");
  const int radius = method.mode == "cubic" ? 2 : 1;
  const Tensor below = floor(coordinates);
  std::optional<Tensor> sum;
  for (int offset = 1 - radius; offset <= radius; ++offset) {
    const Tensor distance = abs(coordinates - below - offset);
    const Tensor weight = radius == 2 ? cubic_weight(distance, method.cubic_coefficient) : 1 - distance;
    const Tensor term = sample(below + offset) * weight.cast(x.dtype()).view(shape, along);
    sum = sum ? *sum + term : term;
  }
  return *sum;
}

Tensor resize_by_scales(Call& call, const std::vector<int>& axes, const std::vector<double>& scales,
                        const Method& method) {
  Tensor x = call.input(0);
  require(scales.size() == axes.size(), "it needs a scale or a size for each axis");
  for (size_t i = 0; i < axes.size(); ++i) {
    require(scales[i] > 0, "its scales must be positive");
    if (scales[i] == 1) continue;
    const Expr from = x.size(axes[i]);
    const Tensor scaled = floor(iota(call.builder(), {}, from, DType::f32) * scales[i]);
    x = resize_axis(x, {axes[i], from, call.size(scaled.cast(DType::i64), "size"), scales[i]}, method);
  }
  return x;
}

// Also Resize in opset 10.
Tensor upsample(Call& call) {
  const Method method{call.choice("mode", {"nearest", "linear"})};
  const auto scales = call.opset() < 9 ? call.floats_attribute("scales") : call.reals(call.input(1), "scales");
  for (const double scale : scales) {
    if (scale < 1 && method.mode == "nearest") unsupported("shrinking with mode='nearest' before opset 11");
  }
  return resize_by_scales(call, axes_between(0, call.input(0).rank()), scales, method);
}

Tensor resize(Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Method method{
      call.choice("mode", {"nearest", "linear", "cubic"}),
      call.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"}),
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      call.float_attribute("cubic_coeff_a", -0.75)};
  call.choice("keep_aspect_ratio_policy", {"stretch"});
  if (call.flag("antialias")) unsupported("antialias=1");
  if (call.flag("exclude_outside") && method.mode == "cubic") unsupported("exclude_outside=1");
  // Only tf_crop_and_resize uses these.
  call.ignore("extrapolation_value");
  if (call.has_input(1)) call.input(1);

  Tensor x = call.input(0);
  const auto axes =
      call.has_attribute("axes") ? axes_in(call.ints_attribute("axes"), x.rank()) : axes_between(0, x.rank());
  const auto scales = call.has_input(2) ? call.reals(call.input(2), "scales") : std::vector<double>();
  const auto sizes = call.has_input(3) ? call.sizes(call.input(3), "sizes") : Shape();
  if (sizes.empty()) return resize_by_scales(call, axes, scales, method);
  require(scales.empty() && sizes.size() == axes.size(), "it needs either a scale or a size for each axis");
  for (size_t i = 0; i < axes.size(); ++i) x = resize_axis(x, {axes[i], x.size(axes[i]), sizes[i]}, method);
  return x;
}

constexpr Operator kOperators[] = {
    {"Resize", resize, Compute::in_f32},
    {"Upsample", upsample, Compute::in_f32},
};

}  // namespace

std::span<const Operator> resize_operators() { return kOperators; }

}  // namespace preheat::importer
