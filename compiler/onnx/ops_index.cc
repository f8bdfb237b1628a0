// Operators that pick elements by position: slices, pads and gathers.
#include <algorithm>

#include "onnx/operators.h"

namespace preheat::importer {
namespace {

Tensor slice_axis(Tensor x, int axis, const Expr& given_start, const Expr& given_end, int64_t step) {
  require(step != 0, "a step must not be 0");
  const Expr size = x.size(axis);
  // All numbers beyond the axis mean the same, and those near the ends of int64 would overflow.
  const int64_t beyond = (Expr(bounds(size).high) + 1).constant_term();
  const auto position = [&](const Expr& given, const Expr& low, const Expr& high) {
    const Expr tame = given.is_constant() ? std::clamp(given.constant_term(), -beyond, beyond) : given;
    return min(max(wrap_negative(tame, size), low), high);
  };
  step = std::clamp(step, -beyond, beyond);
  const Expr start = position(given_start, 0, step > 0 ? size : size - 1);
  const Expr length = step > 0 ? position(given_end, 0, size) - start : start - position(given_end, -1, size - 1);
  return x.slice(axis, start, max(ceil_div(length, std::abs(step)), 0), step);
}

Tensor slice(Call& call) {
  Tensor x = call.input(0);
  const std::optional<std::vector<int>> named = call.moved_axes(10, 3, x.rank());
  int64_t beyond = 1;
  for (const int axis : named.value_or(axes_between(0, x.rank()))) {
    beyond = std::max(beyond, bounds(x.size(axis) + 1).high);
  }
  const auto starts = call.moved_list("starts", 10, 1, Interval{-beyond, beyond});
  const auto ends = call.moved_list("ends", 10, 2, Interval{-beyond, beyond});
  require(starts && ends, "it needs starts and ends");
  const size_t count = starts->size();
  const std::vector<int> axes = named.value_or(axes_between(0, static_cast<int>(count)));
  const auto steps = call.has_input(4) ? call.integers(call.input(4), "steps") : std::vector<int64_t>(count, 1);
  require(ends->size() == count && axes.size() == count && steps.size() == count && std::ssize(axes) <= x.rank(),
          "its starts, ends, axes and steps must be of one length");
  for (size_t i = 0; i < count; ++i) x = slice_axis(x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  return x;
}

Tensor split(Call& call) {
  const Tensor x = call.input(0);
  const int axis = call.axis_attribute(x.rank(), 0);
  const int count = call.output_count();
  require(count > 0 && call.int_attribute("num_outputs", count) == count, "num_outputs must count its outputs");
  std::vector<Expr> sizes = call.moved_list("split", 13, 1).value_or(std::vector<Expr>());
  if (sizes.empty()) {
    sizes.assign(count, ceil_div(x.size(axis), count));
    if (call.opset() >= 18) sizes.back() = x.size(axis) - sizes[0] * (count - 1);
  }
  require(std::ssize(sizes) == count, "its split must have one size for each output");
  Expr start;
  for (int i = 0; i < count; ++i) {
    call.set_output(i, x.slice(axis, start, sizes[i]));
    start += sizes[i];
  }
  call.builder().require_equal(start, x.size(axis), "the sizes of an axis and of all its parts");
  return *call.output(0);
}

Tensor pad_with_constant(Call& call, Tensor x, const Shape& before, const Shape& after) {
  const auto padded = [&](Tensor source, Scalar fill) {
    return x.sibling(call.builder().pad(source.id(), before, after, fill));
  };
  if (call.opset() < 11) return padded(x, Scalar::of(x.dtype(), call.float_attribute("value", 0)));
  if (!call.has_input(2)) return padded(x, {});
  const Tensor value = call.input(2).reshape({}).cast(x.dtype());
  if (const auto fill = call.scalar_if_known(value)) return padded(x, *fill);
  return select(padded(iota(call.builder(), x.shape(), 1, DType::boolean), {}), padded(x, {}), value);
}

// Negative amounts crop first, and the rest is padded from what is left.
Tensor pad_from_inside(Tensor x, int axis, const Expr& before, const Expr& after, std::string_view mode) {
  const Expr size = x.size(axis) + min(before, 0) + min(after, 0);
  x.builder().require_at_most(1, size, "the least size of an axis that is padded from its own elements");
  Shape shape = x.shape();
  shape[axis] += before + after;
  std::vector<Expr> index = axis_vars(shape);
  Expr position = index[axis] - max(before, 0);
  if (mode == "edge") position = min(max(position, 0), size - 1);
  if (mode == "wrap") position = mod(position, size);
  if (mode == "reflect") {
    const Expr phase = mod(position, max(2 * size - 2, 1));
    position = min(phase, 2 * size - 2 - phase);
  }
  index[axis] = position - min(before, 0);
  return x.view(std::move(shape), std::move(index));
}

// size + size % 2 is held as a difference, whose bounds are far looser than those of 2 * ceil(size / 2).
Expr as_rounding_up(const Expr& amount, const Expr& size) {
  return amount == mod(size, 2) ? 2 * ceil_div(size, 2) - size : amount;
}

Tensor pad(Call& call) {
  Tensor x = call.input(0);
  const auto pads = call.moved_list("pads", 11, 1);
  const std::vector<int> axes = call.moved_axes(18, 3, x.rank()).value_or(axes_between(0, x.rank()));
  require(pads && pads->size() == 2 * axes.size(), "its pads must have two numbers for each axis");
  Shape before(x.rank());
  Shape after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = (*pads)[i];
    after[axes[i]] = as_rounding_up((*pads)[axes.size() + i], x.size(axes[i]));
  }
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") return pad_with_constant(call, x, before, after);
  call.ignore("value");
  if (call.has_input(2)) call.input(2);
  for (const int axis : axes) {
    if (before[axis] != 0 || after[axis] != 0) x = pad_from_inside(x, axis, before[axis], after[axis], mode);
  }
  return x;
}

// Where the difference is odd, the end gains or loses the element more.
Tensor center_crop_pad(Call& call) {
  const Tensor x = call.input(0);
  const auto axes =
      call.has_attribute("axes") ? axes_in(call.ints_attribute("axes"), x.rank()) : axes_between(0, x.rank());
  const Shape sizes = call.sizes(call.input(1), "shape");
  require(sizes.size() == axes.size(), "its shape must have a size for each of its axes");
  Shape before(x.rank());
  Shape after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr growth = sizes[i] - x.size(axes[i]);
    before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  return x.sibling(call.builder().pad(x.id(), before, after));
}

Tensor reverse_sequence(Call& call) {
  const Tensor x = call.input_of_rank(0, 2);
  const int time = axis_in(call.int_attribute("time_axis", 0), 2);
  require(call.int_attribute("batch_axis", 1) == 1 - time, "its time_axis and batch_axis must be 0 and 1");
  const Shape steps = {x.size(0), x.size(1)};
  const std::vector<Expr> at = axis_vars(steps);
  const Tensor lengths = call.input_of_shape(1, {steps[1 - time]}, "sequence_lens").view(steps, {at[1 - time]});
  const Tensor step = iota(call.builder(), steps, at[time]);
  return x.gather(time, select(step < lengths, lengths - 1 - step, step).view(x.shape(), at), axis_vars(x.shape()));
}

// Known indices, counted from the start and required to lie on the axis.
std::optional<std::vector<Expr>> checked_positions(Call& call, Tensor indices, const Expr& size) {
  auto positions = call.sizes_if_known(indices);
  if (!positions) return std::nullopt;
  for (Expr& position : *positions) {
    call.builder().require_at_most(position, size - 1, "an index");
    call.builder().require_at_most(-position, size, "an index counted from the end");
    position = wrap_negative(position, size);
  }
  return positions;
}

// The step between positions that are evenly spaced.
std::optional<Expr> common_step(const std::vector<Expr>& positions) {
  if (positions.empty()) return std::nullopt;
  const Expr step = positions.size() == 1 ? 0 : positions[1] - positions[0];
  for (size_t i = 1; i < positions.size(); ++i) {
    if (positions[i] - positions[i - 1] != step) return std::nullopt;
  }
  return step;
}

Tensor gather(Call& call) {
  const Tensor data = call.input(0);
  const Tensor indices = call.input(1);
  const int axis = call.axis_attribute(data.rank(), 0);
  const Shape picked = indices.shape();
  Shape shape = data.shape();
  shape.insert(shape.erase(shape.begin() + axis), picked.begin(), picked.end());
  const std::vector<Expr> which = axis_vars(picked, axis);
  std::vector<Expr> index = axis_vars(shape);
  index.insert(index.erase(index.begin() + axis, index.begin() + axis + indices.rank()), 0);

  const auto positions = checked_positions(call, indices, data.size(axis));
  if (const auto step = positions ? common_step(*positions) : std::nullopt) {
    index[axis] = positions->front() + flatten_index(which, picked) * *step;
    return data.view(std::move(shape), std::move(index));
  }
  return data.sibling(call.builder().gather(data.id(), {axis}, {indices.view(shape, which).id()}, std::move(index)));
}

Tensor gather_elements(Call& call) {
  const Tensor data = call.input(0);
  const Tensor indices = call.input(1);
  const int axis = call.axis_attribute(data.rank(), 0);
  require(indices.rank() == data.rank(), "its data and indices must have one rank");
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis) call.builder().require_at_most(indices.size(other), data.size(other), "an axis of the indices");
  }
  checked_positions(call, indices, data.size(axis));
  return data.sibling(call.builder().gather(data.id(), {axis}, {indices.id()}, axis_vars(indices.shape())));
}

Tensor gather_nd(Call& call) {
  const Tensor data = call.input(0);
  const Tensor indices = call.input_of_rank(1, 1);
  const int64_t batch = call.int_attribute("batch_dims", 0);
  const int outer = indices.rank() - 1;
  const int64_t depth = indices.size(outer).as_constant().value_or(0);
  require(batch >= 0 && batch <= outer && depth >= 1 && depth <= data.rank() - batch,
          "the last axis of its indices must have a fixed size, within the rank of its data");
  const std::vector<int> axes = axes_between(static_cast<int>(batch), static_cast<int>(batch + depth));

  Shape shape = indices.shape();
  shape.pop_back();
  std::vector<Expr> tuple = axis_vars(shape);
  std::vector<Expr> index(data.rank());
  for (int axis = 0; axis < batch; ++axis) {
    call.builder().require_equal(data.size(axis), shape[axis], "the batch sizes of the data and the indices");
    index[axis] = tuple[axis];
  }
  for (int axis = axes.back() + 1; axis < data.rank(); ++axis) {
    index[axis] = Expr::var(static_cast<int>(shape.size()), data.size(axis));
    shape.push_back(data.size(axis));
  }
  std::vector<NodeId> positions;
  tuple.emplace_back();
  for (int64_t i = 0; i < depth; ++i) {
    tuple.back() = i;
    checked_positions(call, indices.slice(outer, i, 1), data.size(axes[i]));
    positions.push_back(indices.view(shape, tuple).id());
  }
  return data.sibling(call.builder().gather(data.id(), axes, std::move(positions), std::move(index)));
}

constexpr Operator kIndexOperators[] = {
    {"CenterCropPad", center_crop_pad},
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"GatherND", gather_nd},
    {"Pad", pad},
    {"ReverseSequence", reverse_sequence},
    {"Slice", slice},
    {"Split", split},
};

}  // namespace

std::span<const Operator> index_operators() { return kIndexOperators; }

}  // namespace preheat::importer
