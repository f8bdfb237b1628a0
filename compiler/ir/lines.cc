#include "ir/lines.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace preheat {
namespace {

using Values = std::vector<Scalar>;

// Float totals are kept in f64, so that the oracle is more exact than what it judges.
Values scan(const Node& node, Values line) {
  const DType dtype = is_float(node.dtype) ? DType::f64 : node.dtype;
  for (size_t i = 1; i < line.size(); ++i)
    line[i] = apply(node.combine, dtype, dtype, std::array{line[i - 1], line[i]});
  return line;
}

Values sort(const Node& node, const Values& keys, DType dtype, int64_t count) {
  const auto is_less = [&](Scalar a, Scalar b) {
    if (is_float(dtype) && std::isnan(b.real())) return !std::isnan(a.real());
    return apply(Op::less, dtype, DType::boolean, std::array{a, b}).integer() != 0;
  };
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return node.combine == Op::min ? is_less(keys[a], keys[b]) : is_less(keys[b], keys[a]);
  });
  Values positions(keys.size());
  for (int64_t i = 0; i < count; ++i) positions.at(i) = Scalar::from_integer(order[i]);
  return positions;
}

Values scatter(const Node& node, Values line, const Values& positions, const Values& updates) {
  for (size_t i = 0; i < updates.size(); ++i) {
    const int64_t at = positions[i].integer();
    if (at < 0 || at >= std::ssize(line)) continue;
    line[at] = node.combine == Op::select
                   ? updates[i]
                   : apply(node.combine, node.dtype, node.dtype, std::array{line[at], updates[i]});
  }
  return line;
}

// In f32, step for step as the kernels do it, since a rounding can decide.
Values suppress(Values kept, std::span<const Values> operands) {
  const auto at = [&](int operand, size_t i) { return static_cast<float>(operands[operand][i].real()); };
  const auto area = [&](size_t i) { return (at(2, i) - at(0, i)) * (at(3, i) - at(1, i)); };
  int64_t room = operands[5][0].integer();
  for (size_t i = 0; i < kept.size(); ++i) {
    if (room <= 0) kept[i] = {};
    if (kept[i] == Scalar()) continue;
    --room;
    for (size_t j = i + 1; j < kept.size() && room > 0; ++j) {
      const auto overlap = [&](int low) {
        return std::min(at(low + 2, i), at(low + 2, j)) - std::max(at(low, i), at(low, j));
      };
      const float shared = overlap(0) * overlap(1);
      if (overlap(0) > 0 && overlap(1) > 0 && shared / (area(i) + area(j) - shared) > at(4, i)) kept[j] = {};
    }
  }
  return kept;
}

}  // namespace

Array evaluate_lines(const Node& node, std::span<const Array> operands, std::span<const int64_t> dims) {
  const int axis = node.axes[0];
  const std::vector<int64_t>& shape = operands[0].shape;
  const int64_t stride = std::accumulate(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies());
  Values result(operands[0].size());
  for (int64_t line = 0; !result.empty() && line < std::ssize(result) / shape[axis]; ++line) {
    const auto place = [&](int64_t length, int64_t i) { return (line / stride * length + i) * stride + line % stride; };
    const auto read = [&](const Array& operand) {
      Values values;
      for (int64_t i = 0; i < operand.shape[axis]; ++i) values.push_back(operand.at(place(operand.shape[axis], i)));
      return values;
    };
    Values values = read(operands[0]);
    if (node.op == Op::scan) values = scan(node, std::move(values));
    if (node.op == Op::sort) values = sort(node, values, operands[0].dtype, evaluate(node.index[0], dims));
    if (node.op == Op::scatter) values = scatter(node, std::move(values), read(operands[1]), read(operands[2]));
    if (node.op == Op::suppress) {
      std::vector<Values> rest;
      for (const Array& operand : operands.subspan(1)) rest.push_back(read(operand));
      values = suppress(std::move(values), rest);
    }
    for (int64_t i = 0; i < shape[axis]; ++i) result[place(shape[axis], i)] = values[i];
  }
  return Array::from_scalars(node.dtype, shape, result);
}

}  // namespace preheat
