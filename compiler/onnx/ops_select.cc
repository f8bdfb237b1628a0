// Operators whose result's size depends on the data. Each works at its greatest size, counts, and makes the count a
// dim.
#include <algorithm>

#include "onnx/elements.h"
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

// Rows are sorted by one column after another.
constexpr int64_t kLongestUniqueRow = 256;

Tensor flat(Tensor x) { return x.reshape({product(x.shape())}); }

Tensor counting(Tensor line) { return iota(line.builder(), line.shape(), Expr::var(0, line.size(0))); }

Tensor running_count(Tensor mask) { return mask.sibling(mask.builder().scan(Op::add, mask.cast(DType::i64).id(), 0)); }

// The slices of `x` along `axis` at the `positions`, a vector whose values lie on that axis.
Tensor take(Tensor x, Tensor positions, int axis = 0) {
  Shape shape = x.shape();
  shape[axis] = positions.size(0);
  const std::vector<Expr> index = axis_vars(shape);
  return x.sibling(x.builder().gather(x.id(), {axis}, {positions.view(shape, {index[axis]}).id()}, index));
}

// The vector that has values[i] at positions[i].
Tensor place(Tensor values, Tensor positions) {
  return values.sibling(values.builder().scatter(Op::select, values.filled(0).id(), positions.id(), values.id(), 0));
}

Tensor sorted_order(Tensor x, Op first = Op::min) {
  const int axis = x.rank() - 1;
  return x.sibling(x.builder().sort(first, x.id(), axis, x.size(axis)));
}

// Where a vector of bools is true, rising.
Tensor positions_of(Call& call, Tensor mask) {
  const Tensor total = mask.cast(DType::i64).reduce(Op::add, {0}, false);
  const std::optional<std::vector<Expr>> known = call.sizes_if_known(total);
  const Expr count = known ? (*known)[0] : measure_once(total, bounds(mask.size(0)).high);
  return place(counting(mask), select(mask, running_count(mask) - 1, -1)).slice(0, 0, count);
}

// [rank, count]: the index of each of these row-major positions in a tensor of that shape.
Tensor coordinates_of(Tensor positions, const Shape& shape) {
  Builder& builder = positions.builder();
  std::vector<NodeId> rows;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Tensor steps = positions / iota(builder, {}, product(std::span(shape).subspan(axis + 1)));
    rows.push_back(scalar_op(Op::rem, {steps, iota(builder, {}, shape[axis])}).reshape({1, positions.size(0)}).id());
  }
  return positions.sibling(builder.concat(rows, 0));
}

Tensor non_zero(Call& call) {
  const Tensor x = call.input(0);
  // As NumPy and ONNX Runtime do, a scalar counts as one element along one axis.
  return coordinates_of(positions_of(call, flat(x).cast(DType::boolean)), x.rank() == 0 ? Shape{1} : x.shape());
}

Tensor compress(Call& call) {
  const bool has_axis = call.has_attribute("axis");
  const Tensor x = has_axis ? call.input(0) : flat(call.input(0));
  const int axis = has_axis ? call.axis_attribute(x.rank()) : 0;
  const Tensor mask = call.input(1);
  require(mask.rank() == 1 && mask.dtype() == DType::boolean, "its condition must be a vector of bools");
  return take(x, positions_of(call, mask.slice(0, 0, min(mask.size(0), x.size(axis)))), axis);
}

// Each element of a line, with `fill` where the one at that distance is past an end.
Tensor shifted(Tensor x, int64_t distance, Scalar fill = {}) {
  std::vector<Expr> index = axis_vars(x.shape());
  index[0] += distance;
  return x.view(x.shape(), index, {index[0], x.size(0) - 1 - index[0]}, fill);
}

Tensor unique(Call& call) {
  const bool has_axis = call.has_attribute("axis");
  const Tensor x = has_axis ? call.input(0) : flat(call.input(0));
  const int axis = has_axis ? call.axis_attribute(x.rank()) : 0;
  std::vector<int> others = axes_between(0, x.rank());
  std::rotate(others.begin(), others.begin() + axis, others.begin() + axis + 1);
  const Tensor by_axis = x.transpose(others);
  const Shape shape = by_axis.shape();
  const int64_t width = product(std::span(shape).subspan(1)).as_constant().value_or(0);
  if (width < 1 || width > kLongestUniqueRow) {
    unsupported(fmt::format("slices whose size is not fixed between 1 and {}", kLongestUniqueRow));
  }
  const Tensor rows = by_axis.reshape({shape[0], width});
  Tensor order = sorted_order(flat(rows.slice(1, width - 1, 1)));
  for (int64_t column = width - 1; column-- > 0;)
    order = take(order, sorted_order(take(flat(rows.slice(1, column, 1)), order)));

  const Tensor sorted = take(rows, order);
  const Tensor is_first = (!equal(sorted, shifted(sorted, -1))).reduce(Op::max, {1}, false) | equal(counting(order), 0);
  const Tensor starts = positions_of(call, is_first);
  const Tensor next_starts = shifted(starts, 1);
  Tensor firsts = take(order, starts);
  Tensor counts = select(equal(next_starts, 0), iota(call.builder(), {}, shape[0]), next_starts) - starts;
  Tensor inverse = place(running_count(is_first) - 1, order);
  if (!call.flag("sorted", true)) {
    const Tensor as_met = sorted_order(firsts);
    firsts = take(firsts, as_met);
    counts = take(counts, as_met);
    inverse = take(place(counting(as_met), as_met), inverse);
  }
  call.set_output(1, firsts);
  call.set_output(2, inverse);
  call.set_output(3, counts);
  return take(x, firsts, axis);
}

Tensor non_max_suppression(Call& call) {
  Builder& builder = call.builder();
  const Tensor scores = call.input(1);
  require(call.input(0).rank() == 3 && scores.rank() == 3 && scores.dtype() == DType::f32,
          "its boxes and scores must be f32 and have three axes");
  const Shape shape = scores.shape();  // batch, class, box
  const Tensor boxes = call.input(0).cast(DType::f32).broadcast({shape[0], shape[2], 4});
  const auto setting = [&](int i, DType dtype) {
    return call.has_input(i) ? call.input(i).reshape({}).cast(dtype).broadcast(shape) : iota(builder, shape, 0, dtype);
  };

  const Tensor order = sorted_order(scores, Op::max);
  const std::vector<Expr> index = axis_vars(shape);
  std::vector<Tensor> given;
  for (int i = 0; i < 4; ++i)
    given.push_back(boxes.sibling(builder.gather(boxes.id(), {1}, {order.id()}, {index[0], 0, i})));
  const std::vector<Tensor> sides = call.flag("center_point_box")
                                        ? std::vector{given[1] - given[3] / 2, given[0] - given[2] / 2,
                                                      given[1] + given[3] / 2, given[0] + given[2] / 2}
                                        : std::vector{minimum(given[0], given[2]), minimum(given[1], given[3]),
                                                      maximum(given[0], given[2]), maximum(given[1], given[3])};
  const Tensor is_candidate =
      call.has_input(4) ? scores.sibling(builder.gather(scores.id(), {2}, {order.id()}, index)) > setting(4, DType::f32)
                        : iota(builder, shape, 1, DType::boolean);
  const NodeId kept =
      builder.add({.op = Op::suppress,
                   .dtype = DType::boolean,
                   .shape = shape,
                   .operands = {is_candidate.id(), sides[0].id(), sides[1].id(), sides[2].id(), sides[3].id(),
                                setting(3, DType::f32).id(), setting(2, DType::i64).id()},
                   .axes = {2}});

  const Tensor positions = positions_of(call, flat(scores.sibling(kept)));
  const Tensor lines = coordinates_of(positions, shape).slice(0, 0, 2);
  const Tensor chosen = take(flat(order), positions).reshape({1, positions.size(0)});
  return scores.sibling(builder.concat({lines.id(), chosen.id()}, 0)).transpose({1, 0});
}

constexpr Operator kSelectOperators[] = {
    {"Compress", compress}, {"NonMaxSuppression", non_max_suppression}, {"NonZero", non_zero}, {"Unique", unique}};

}  // namespace

std::span<const Operator> select_operators() { return kSelectOperators; }

}  // namespace preheat::importer
