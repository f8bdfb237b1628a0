// Operators that sample images at coordinates that are data, and AffineGrid, which makes such coordinates.
#include <algorithm>
#include <cmath>

#include "onnx/interpolation.h"
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

// A single tap with a weight of 1.
Taps exactly_at(Tensor positions) {
  Shape shape = positions.shape();
  shape.insert(shape.begin(), 1);
  const Tensor tap = positions.cast(DType::i64).reshape(std::move(shape));
  return {tap, tap.filled(1)};
}

// The mirrors stand at the centres of the end elements if `align_corners`, and otherwise at their outer edges.
Tensor reflect(Tensor positions, const Expr& size, bool align_corners) {
  const int repeated = align_corners ? 0 : 1;
  const Tensor period = iota(positions.builder(), {}, max(2 * (size - 1 + repeated), 1));
  const Tensor phase = scalar_op(Op::rem, {select(positions < 0, -positions - repeated, positions), period});
  return minimum(phase, period - repeated - phase);
}

Tensor grid_sample(Call& call) {
  const Tensor x = call.input_of_rank(0, 3);
  const int space = x.rank() - 2;
  const std::string mode = call.choice("mode", {"linear", "bilinear", "cubic", "bicubic", "nearest"});
  const std::string padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool align_corners = call.flag("align_corners");
  const Filter filter{mode.ends_with("cubic") ? std::optional(-0.75) : std::nullopt};

  Shape points = call.input_of_rank(1, x.rank()).shape();
  points.resize(x.rank());
  points.front() = x.size(0);
  points.back() = space;
  const Tensor grid = call.input_of_shape(1, points, "grid");
  points.pop_back();
  Shape shape = points;
  shape.insert(shape.begin() + 1, x.size(1));
  const std::vector<Expr> index = axis_vars(shape);
  std::vector<Expr> point = index;
  point.erase(point.begin() + 1);

  std::vector<SampledAxis> axes;
  for (int axis = 2; axis < x.rank(); ++axis) {
    // A point lists its coordinates from the last axis to the first.
    const Tensor unit = grid.slice(space + 1, x.rank() - 1 - axis, 1).reshape(points) + 1;
    const Tensor size = iota(call.builder(), points, x.size(axis), grid.dtype());
    const Tensor coordinates = align_corners ? unit / 2 * (size - 1) : (unit * size - 1) / 2;
    Taps taps = mode == "nearest" ? exactly_at(scalar_op(Op::round, {coordinates})) : taps_around(coordinates, filter);
    taps.positions = padding == "zeros"    ? mark_outside(taps.positions, x.size(axis))
                     : padding == "border" ? maximum(taps.positions, 0)  // a gather clamps at the other end
                                           : reflect(taps.positions, x.size(axis), align_corners);
    axes.push_back({axis, taps, point, padding == "zeros"});
  }
  return interpolate(x, shape, index, axes);
}

Tensor affine_grid(Call& call) {
  Shape shape = call.sizes(call.input(1), "size");
  require(shape.size() == 4 || shape.size() == 5, "its size must have 4 or 5 entries");
  const int space = static_cast<int>(shape.size()) - 2;
  const Tensor theta = call.input_of_shape(0, {shape[0], space, space + 1}, "theta");
  const int inset = call.flag("align_corners") ? 1 : 0;
  shape.erase(shape.begin() + 1);
  shape.emplace_back(space);
  const std::vector<Expr> at = axis_vars(shape);
  const auto column = [&](int i) { return theta.view(shape, {at.front(), at.back(), i}); };
  const auto real = [&](const Expr& value) { return iota(call.builder(), shape, value, theta.dtype()); };
  const auto term = [&](int axis) {
    return column(space - axis) * (real(2 * at[axis] + 1 - shape[axis]) / real(max(shape[axis] - inset, 1)));
  };
  Tensor sum = term(space);
  for (int axis = space - 1; axis >= 1; --axis) sum = sum + term(axis);
  return sum + column(space);
}

// How the regions of interest divide along one axis of the image. The tensors have a value for each region.
struct Bins {
  int64_t count;
  Tensor start;
  Tensor width;
  Expr image_size;

  Tensor spread(Tensor values, const Shape& shape) const { return values.view(shape, {Expr::var(0, shape[0])}); }

  // Of sample number `sample` among the `samples` of its bin. All are [regions, bins, ...].
  Tensor coordinates(Tensor sample, const Quantity& samples) const {
    const Shape shape = sample.shape();
    const Tensor bin = iota(sample.builder(), shape, Expr::var(1, count), sample.dtype());
    const Tensor each = spread(width, shape);
    return spread(start, shape) + bin * each + (sample + 0.5) * each / samples;
  }

  // A sample counts up to one element beyond the image, and is then moved to the edge.
  Tensor counts(Tensor at) const { return (at >= -1) & (at <= iota(at.builder(), {}, image_size, at.dtype())); }
  Tensor clamped(Tensor at) const { return clamp(at, 0, iota(at.builder(), {}, image_size - 1, at.dtype())); }
};

// The place and weight of each corner of each sample are worked out once, for all channels.
Tensor align_fixed_samples(Tensor x, Tensor images, std::span<const Bins> bins, int64_t samples, Op combine) {
  Builder& builder = x.builder();
  const Shape corners = {images.size(0), samples, 2, samples, 2, bins[0].count, bins[1].count};
  const std::vector<Expr> corner = axis_vars(corners);
  Tensor places = images.cast(DType::i64).view(corners, {corner[0]});
  Tensor weights = iota(builder, corners, 1, x.dtype());
  for (int i = 0; i < 2; ++i) {
    const Tensor sample = iota(builder, {corners[0], bins[i].count, samples}, Expr::var(2, samples), x.dtype());
    const Tensor coordinates = bins[i].coordinates(sample, static_cast<double>(samples));
    const Taps taps = taps_around(bins[i].clamped(coordinates), {});
    const std::vector<Expr> tap = {corner[2 + 2 * i], corner[0], corner[5 + i], corner[1 + 2 * i]};
    const Tensor size = iota(builder, {}, bins[i].image_size);
    places = places * size + minimum(taps.positions, size - 1).view(corners, tap);
    weights = weights * select(bins[i].counts(coordinates), taps.weights, 0).view(corners, tap);
  }
  const Shape shape = {corners[0], x.size(1), bins[0].count, bins[1].count, product(std::span(corners).subspan(1, 4))};
  const std::vector<Expr> at = axis_vars(shape);
  const auto for_each_channel = [&](Tensor values) {
    return values.reshape({shape[0], shape[4], shape[2], shape[3]}).view(shape, {at[0], at[4], at[2], at[3]});
  };
  const Tensor planes = x.transpose({1, 0, 2, 3}).reshape({x.size(1), x.size(0) * x.size(2) * x.size(3)});
  // The specification takes the greatest of the weighted corners, not of the interpolated values.
  const Tensor terms = planes.gather(1, for_each_channel(places), {at[1], 0}) * for_each_channel(weights);
  const Tensor total = terms.reduce(combine, {4}, false);
  return combine == Op::add ? total / iota(builder, {}, Expr(samples) * samples, x.dtype()) : total;
}

// [regions, bins, image]: each element's share of a bin's mean, where a bin has as many samples as it is wide.
Tensor adaptive_shares(const Bins& bins) {
  // Samples are then more than half an element apart, so at most 4 are near an element. Rounding may add one each way.
  constexpr int kNearSamples = 6;
  const Shape shape = {bins.start.size(0), bins.count, bins.image_size, kNearSamples};
  const auto along = [&](int axis) {
    return iota(bins.start.builder(), shape, Expr::var(axis, shape[axis]), bins.start.dtype());
  };
  const Tensor width = bins.spread(bins.width, shape);
  const Tensor samples = ceil(width);
  const Tensor first = floor((along(2) - 1 - bins.coordinates(width.filled(0), samples)) * samples / width);
  const Tensor sample = maximum(first, 0) + along(3);
  const Tensor at = bins.coordinates(sample, samples);
  const Tensor share = maximum(1 - abs(bins.clamped(at) - along(2)), 0) / samples;
  return select((sample < samples) & bins.counts(at), share, 0).reduce(Op::add, {3}, false);
}

// The number of samples depends on data, but their mean is a product with one matrix for each axis.
Tensor align_adaptive_samples(Tensor x, Tensor images, std::span<const Bins> bins) {
  const Expr regions = images.size(0);
  const Shape shape = {regions, bins[1].count, x.size(0), x.size(3)};
  const std::vector<Expr> at = axis_vars(shape);
  const Tensor is_own = equal(images.cast(DType::i64).view(shape, {at[0]}), iota(x.builder(), shape, at[2]));
  const Tensor across = select(is_own, adaptive_shares(bins[1]).view(shape, {at[0], at[1], at[3]}), 0);
  const Expr depth = x.size(0) * x.size(3);
  const Tensor columns = across.reshape({regions * bins[1].count, depth})
                             .matmul(x.transpose({0, 3, 1, 2}).reshape({depth, x.size(1) * x.size(2)}));
  return columns.reshape({regions, bins[1].count * x.size(1), x.size(2)})
      .matmul(adaptive_shares(bins[0]).transpose({0, 2, 1}))
      .reshape({regions, bins[1].count, x.size(1), bins[0].count})
      .transpose({0, 2, 3, 1});
}

Tensor roi_align(Call& call) {
  const Tensor x = call.input(0);
  require(x.rank() == 4 && is_float(x.dtype()), "its input must be floats with 4 axes");
  const Expr regions = call.input_of_rank(1, 2).size(0);
  const Tensor boxes = call.input_of_shape(1, {regions, 4}, "rois") * call.float_attribute("spatial_scale", 1);
  const Tensor images = call.input_of_shape(2, {regions}, "batch_indices");
  const bool half_pixel = call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                                            {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto edge = [&](int i) { return boxes.slice(1, i, 1).reshape({regions}) - (half_pixel ? 0.5 : 0); };
  const auto divide = [&](int axis, const char* attribute) {
    const int64_t count = call.positive_attribute(attribute, 1);
    const Tensor start = edge(3 - axis);
    const Tensor length = edge(5 - axis) - start;
    return Bins{count, start, (half_pixel ? length : maximum(length, 1)) / static_cast<double>(count), x.size(axis)};
  };
  const Bins bins[] = {divide(2, "output_height"), divide(3, "output_width")};
  const Op combine = call.choice("mode", {"avg", "max"}) == "avg" ? Op::add : Op::max;
  const int64_t samples = call.int_attribute("sampling_ratio", 0);
  if (samples > 0) return align_fixed_samples(x, images, bins, samples, combine);
  if (combine == Op::max) unsupported("mode='max' with sampling_ratio=0");
  return align_adaptive_samples(x, images, bins);
}

// [regions, bins, size]: which elements of an axis each bin covers, for regions from `first` to `last` inclusive.
Tensor covered_by_bins(Tensor first, Tensor last, int64_t bins, const Expr& size) {
  const Shape shape = {first.size(0), bins, size};
  const std::vector<Expr> at = axis_vars(shape);
  const Tensor width = (maximum(last - first + 1, 1) / static_cast<double>(bins)).view(shape, {at[0]});
  const Tensor bin = iota(first.builder(), shape, at[1], first.dtype());
  const Tensor within = iota(first.builder(), shape, at[2], first.dtype()) - first.view(shape, {at[0]});
  return (within >= floor(bin * width)) & (within < ceil((bin + 1) * width));
}

// A masked maximum along each axis of the image in turn. A bin that covers nothing gives 0.
Tensor max_roi_pool(Call& call) {
  const Tensor x = call.input(0);
  const std::vector<int64_t> bins = call.ints_attribute("pooled_shape");
  require(x.rank() == 4 && is_float(x.dtype()), "its input must be floats with 4 axes");
  require(bins.size() == 2 && std::ranges::min(bins) > 0, "its pooled_shape must be 2 positive numbers");
  const Expr regions = call.input_of_rank(1, 2).size(0);
  const Tensor rois = call.input_of_shape(1, {regions, 5}, "rois");
  const auto edge = [&](int i) {
    const Tensor scaled = rois.slice(1, i, 1).reshape({regions}) * call.float_attribute("spatial_scale", 1);
    return select(scaled < 0, ceil(scaled - 0.5), floor(scaled + 0.5));
  };
  const Tensor rows = covered_by_bins(edge(2), edge(4), bins[0], x.size(2));
  const Tensor columns = covered_by_bins(edge(1), edge(3), bins[1], x.size(3));
  const auto greatest = [](Tensor values, Tensor covered, int bin_axis) {
    const std::vector<Expr> at = axis_vars(values.shape());
    return select(covered.view(values.shape(), {at[0], at[bin_axis], at[4]}), values, -INFINITY)
        .reduce(Op::max, {4}, false);
  };

  Shape shape = {regions, x.size(1), x.size(2), bins[1], x.size(3)};
  std::vector<Expr> at = axis_vars(shape);
  const Tensor images = maximum(rois, 0).cast(DType::i64).view(shape, {at[0], 0});
  const Tensor strips = greatest(x.gather(0, images, {0, at[1], at[2], at[4]}), columns, 3);
  shape = {regions, x.size(1), bins[0], bins[1], x.size(2)};
  at = axis_vars(shape);
  const Tensor y = greatest(strips.view(shape, {at[0], at[1], at[4], at[3]}), rows, 2);
  const auto covers_any = [&](Tensor covered, int bin_axis) {
    return covered.reduce(Op::max, {2}, false).view(y.shape(), {at[0], at[bin_axis]});
  };
  return select(covers_any(rows, 2) & covers_any(columns, 3), y, 0);
}

constexpr Operator kSampleOperators[] = {
    {"AffineGrid", affine_grid, Compute::in_f32},
    {"GridSample", grid_sample, Compute::in_f32},
    {"MaxRoiPool", max_roi_pool, Compute::in_f32},
    {"RoiAlign", roi_align, Compute::in_f32},
};

}  // namespace

std::span<const Operator> sample_operators() { return kSampleOperators; }

}  // namespace preheat::importer
