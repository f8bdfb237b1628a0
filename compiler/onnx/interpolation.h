// Reads a tensor between its elements, at coordinates that are data.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "onnx/tensor.h"

namespace preheat::importer {

// A triangle of radius 1, or with a coefficient Keys' cubic of radius 2.
struct Filter {
  std::optional<double> cubic_coefficient;

  int radius() const { return cubic_coefficient ? 2 : 1; }
  // For a distance from 0 to the radius.
  Tensor weight(Tensor distance) const;
};

// The elements of one axis that each point mixes. Both tensors are [taps, points...].
struct Taps {
  Tensor positions;  // i64
  Tensor weights;
};

// These may lie outside the axis.
Taps taps_around(Tensor coordinates, const Filter& filter);
// Marks the positions outside an axis of `size`, so that they read as 0.
Tensor mark_outside(Tensor positions, const Expr& size);

struct SampledAxis {
  int axis = 0;
  Taps taps;
  std::vector<Expr> point;  // which point an element of the result takes, over the result's axes
  bool has_marks = false;   // from mark_outside()
};

// Combines the weighted elements at every mix of the axes' taps into a tensor of `shape`. `index` says where the other
// axes of `data` are read.
Tensor interpolate(Tensor data, const Shape& shape, const std::vector<Expr>& index, std::span<const SampledAxis> axes,
                   Op combine = Op::add);

}  // namespace preheat::importer
