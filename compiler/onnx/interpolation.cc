#include "onnx/interpolation.h"

#include "onnx/call.h"

namespace preheat::importer {
namespace {

// Each is a gather of its own. This admits a cubic filter along 4 axes.
constexpr int64_t kMostTapsInAll = 256;
constexpr int kOutside = -1;

struct Interpolation {
  Tensor data;
  const Shape& shape;
  const std::vector<Expr>& index;
  std::span<const SampledAxis> axes;
  Op combine;

  // `chosen` holds the position of one tap for each of the first axes.
  Tensor mix_other_axes(std::vector<NodeId> chosen) const {
    if (chosen.size() == axes.size()) {
      std::vector<int> gathered;
      for (const SampledAxis& sampled : axes) gathered.push_back(sampled.axis);
      return data.sibling(data.builder().gather(data.id(), std::move(gathered), std::move(chosen), index));
    }
    const SampledAxis& sampled = axes[chosen.size()];
    std::vector<Expr> at = sampled.point;
    at.insert(at.begin(), 0);
    chosen.emplace_back();
    std::optional<Tensor> total;
    for (; at[0] != sampled.taps.positions.size(0); at[0] += 1) {
      const Tensor position = sampled.taps.positions.view(shape, at);
      chosen.back() = position.id();
      Tensor term = mix_other_axes(chosen) * sampled.taps.weights.cast(data.dtype()).view(shape, at);
      if (sampled.has_marks) term = select(equal(position, kOutside), 0, term);
      total = total ? binary_op(combine, *total, term) : term;
    }
    return *total;
  }
};

}  // namespace

Tensor Filter::weight(Tensor distance) const {
  if (!cubic_coefficient) return 1 - distance;
  const double a = *cubic_coefficient;
  const Tensor near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return select(distance <= 1, near, (((distance - 5) * distance + 8) * distance - 4) * a);
}

Taps taps_around(Tensor coordinates, const Filter& filter) {
  Shape shape = coordinates.shape();
  shape.insert(shape.begin(), 2 * filter.radius());
  const Tensor offsets =
      iota(coordinates.builder(), shape, Expr::var(0, shape[0]) + 1 - filter.radius(), coordinates.dtype());
  const Tensor below = floor(coordinates);
  return {(below + offsets).cast(DType::i64), filter.weight(abs(coordinates - below - offsets))};
}

Tensor mark_outside(Tensor positions, const Expr& size) {
  return select((positions >= 0) & (positions < iota(positions.builder(), {}, size)), positions, kOutside);
}

Tensor interpolate(Tensor data, const Shape& shape, const std::vector<Expr>& index, std::span<const SampledAxis> axes,
                   Op combine) {
  int64_t taps = 1;
  for (const SampledAxis& sampled : axes) {
    taps *= sampled.taps.positions.size(0).constant_term();
    if (taps > kMostTapsInAll) unsupported(fmt::format("interpolating between more than {} elements", kMostTapsInAll));
  }
  if (taps > 1 && !is_float(data.dtype())) unsupported("interpolating integers");
  return Interpolation{data, shape, index, axes, combine}.mix_other_axes({});
}

}  // namespace preheat::importer
