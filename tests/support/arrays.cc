#include "arrays.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace preheat {
namespace {

std::string difference_in(const Array& expected, const Array& actual, double tolerance) {
  if (expected.dtype != actual.dtype || expected.shape != actual.shape) return "has the wrong dtype or shape";
  double scale = 1;
  for (int64_t i = 0; is_float(expected.dtype) && i < expected.size(); ++i) {
    if (std::isfinite(expected.at(i).real())) scale = std::max(scale, std::fabs(expected.at(i).real()));
  }
  for (int64_t i = 0; i < expected.size(); ++i) {
    const Scalar want = expected.at(i);
    const Scalar got = actual.at(i);
    if (want == got) continue;
    if (!is_float(expected.dtype)) return fmt::format("[{}] is {}, not {}", i, got.integer(), want.integer());
    const bool close =
        std::isnan(want.real()) ? std::isnan(got.real()) : std::fabs(want.real() - got.real()) <= tolerance * scale;
    if (!close) return fmt::format("[{}] is {}, not {}", i, got.real(), want.real());
  }
  return {};
}

}  // namespace

Array random_array(DType dtype, std::vector<int64_t> shape, std::mt19937& random) {
  std::vector<Scalar> values(Array{.shape = shape}.size());
  for (Scalar& value : values) {
    const auto draw = static_cast<int64_t>(random());
    value = is_float(dtype) ? Scalar::of(dtype, static_cast<double>(draw % 20001) / 10000 - 1)
                            : Scalar::from_integer(dtype == DType::boolean ? draw % 2 : draw % 19 - 9);
  }
  return Array::from_scalars(dtype, std::move(shape), values);
}

std::vector<Array> random_inputs(const Graph& graph, std::span<const int64_t> dims, std::mt19937& random) {
  std::vector<Array> inputs;
  for (const Port& port : graph.inputs) {
    std::vector<int64_t> shape;
    for (const Expr& extent : graph[port.node].shape) shape.push_back(evaluate(extent, dims));
    inputs.push_back(random_array(graph[port.node].dtype, std::move(shape), random));
  }
  return inputs;
}

std::string find_difference(std::span<const Array> expected, std::span<const Array> actual, double tolerance) {
  if (expected.size() != actual.size()) return "the number of outputs differs";
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string difference = difference_in(expected[i], actual[i], tolerance);
    if (!difference.empty()) return fmt::format("output {} {}", i, difference);
  }
  return {};
}

}  // namespace preheat
