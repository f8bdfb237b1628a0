// Operators that write updates into a copy of their data. An update whose index is out of range is dropped.
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

Op read_reduction(Call& call) {
  const std::string name = call.choice("reduction", {"none", "add", "mul", "min", "max"});
  const Op op = name == "none" ? Op::select : *op_from_name(name);
  if (call.input(0).dtype() != DType::boolean) return op;
  return op == Op::add ? Op::max : op == Op::mul ? Op::min : op;
}

Tensor from_start(Tensor indices, const Expr& size) {
  require(is_integer(indices.dtype()), "its indices must be integers");
  const Tensor given = indices.cast(DType::i64);
  return select(given < 0, given + iota(given.builder(), {}, size), given);
}

Tensor scatter(Op combine, Tensor data, Tensor positions, Tensor updates, int axis) {
  return data.sibling(data.builder().scatter(combine, data.id(), positions.id(), updates.id(), axis));
}

Tensor scatter_elements(Call& call) {
  Builder& builder = call.builder();
  const Tensor data = call.input(0);
  const int axis = call.axis_attribute(data.rank(), 0);
  const Tensor positions = from_start(call.input(1), data.size(axis));
  require(positions.rank() == data.rank() && call.input(2).rank() == data.rank(),
          "its data, indices and updates must have one rank");
  const Shape before(data.rank());
  Shape after(data.rank());
  for (int other = 0; other < data.rank(); ++other) {
    builder.require_equal(call.input(2).size(other), positions.size(other), "the sizes of the updates and the indices");
    if (other == axis) continue;
    builder.require_at_most(positions.size(other), data.size(other), "an axis of the indices");
    after[other] = data.size(other) - positions.size(other);
  }
  const auto widened = [&](Tensor x, Scalar fill) { return x.sibling(builder.pad(x.id(), before, after, fill)); };
  return scatter(read_reduction(call), data, widened(positions, Scalar::from_integer(-1)),
                 widened(call.input(2).broadcast(positions.shape()), {}), axis);
}

Tensor scatter_nd(Call& call) {
  const Tensor data = call.input(0);
  const Tensor indices = call.input_of_rank(1, 1);
  const int outer = indices.rank() - 1;
  const int64_t depth = indices.size(outer).as_constant().value_or(-1);
  require(depth >= 0 && depth <= data.rank(),
          "the last axis of its indices must have a fixed size, within the rank of its data");
  const Shape shape = data.shape();
  Shape expected = indices.shape();
  expected.pop_back();
  const Expr count = product(expected);
  expected.insert(expected.end(), shape.begin() + depth, shape.end());
  require(call.input(2).rank() == std::ssize(expected), "its updates must hold one slice of the data for each index");

  const Tensor tuples = indices.reshape({count, depth});
  Tensor position = iota(call.builder(), {count, 1}, 0);
  Tensor is_inside = iota(call.builder(), {count, 1}, 1, DType::boolean);
  for (int axis = 0; axis < depth; ++axis) {
    const Tensor size = iota(call.builder(), {}, shape[axis]);
    const Tensor along = from_start(tuples.slice(1, axis, 1), shape[axis]);
    position = position * size + along;
    is_inside = is_inside & (along >= 0) & (along < size);
  }
  const Expr slice = product(std::span(shape).subspan(depth));
  return scatter(read_reduction(call), data.reshape({product(std::span(shape).first(depth)), slice}),
                 select(is_inside, position, -1), call.input(2).broadcast(expected).reshape({count, slice}), 0)
      .reshape(shape);
}

// A scatter writes only the updates, where the cache is a state that it can change in place.
Tensor scatter_run(Call& call, Tensor cache, Tensor update, int axis, bool is_circular) {
  const Shape shape = update.shape();
  Tensor position = iota(call.builder(), shape, Expr::var(axis, shape[axis]));
  if (call.has_input(2)) {
    position = position + call.input(2).cast(DType::i64).broadcast({shape[0]}).view(shape, {Expr::var(0, shape[0])});
  }
  if (is_circular) {
    position = from_start(scalar_op(Op::rem, {position, iota(call.builder(), {}, cache.size(axis))}), cache.size(axis));
  }
  return scatter(Op::select, cache, position, update, axis);
}

// The updates are one run, so each element can look up its own, which fuses.
Tensor tensor_scatter(Call& call) {
  Builder& builder = call.builder();
  const Tensor cache = call.input_of_rank(0, 2);
  const Tensor update = call.input(1);
  const int axis = call.axis_attribute(cache.rank(), -2);
  require(axis != 0 && update.rank() == cache.rank(),
          "its axis must not be the batch, and its update must have its rank");
  const Shape shape = cache.shape();
  Shape expected = shape;
  expected[axis] = update.size(axis);
  builder.require_at_most(expected[axis], shape[axis], "the length of an update");
  const bool is_circular = call.choice("mode", {"linear", "circular"}) == "circular";
  if (builder.graph().is_state(cache.id()))
    return scatter_run(call, cache, update.broadcast(expected), axis, is_circular);

  Tensor offset = iota(builder, shape, Expr::var(axis, shape[axis]));
  if (call.has_input(2)) {
    offset = offset - call.input(2).cast(DType::i64).broadcast({shape[0]}).view(shape, {Expr::var(0, shape[0])});
  }
  if (is_circular) {
    offset = from_start(scalar_op(Op::rem, {offset, iota(builder, {}, shape[axis])}), shape[axis]);
  }
  const NodeId updated = builder.gather(update.broadcast(expected).id(), {axis}, {offset.id()}, axis_vars(shape));
  return select((offset >= 0) & (offset < iota(builder, {}, expected[axis])), cache.sibling(updated), cache);
}

Tensor max_unpool(Call& call) {
  const Tensor x = call.input_of_rank(0, 3);
  const size_t axes = x.rank() - 2;
  const std::vector<int64_t> kernel = call.ints_attribute("kernel_shape");
  const std::vector<int64_t> strides = call.ints_attribute("strides", std::vector<int64_t>(axes, 1));
  const std::vector<int64_t> pads = call.ints_attribute("pads", std::vector<int64_t>(2 * axes, 0));
  require(kernel.size() == axes && strides.size() == axes && pads.size() == 2 * axes,
          "its kernel_shape, strides and pads must suit its rank");
  Shape shape = x.shape();
  for (size_t i = 0; i < axes; ++i) {
    shape[2 + i] = (shape[2 + i] - 1) * strides[i] + kernel[i] - pads[i] - pads[axes + i];
    call.builder().require_at_most(0, shape[2 + i], "0 and the size of an unpooled axis");
  }
  // The standard's reference and ONNX Runtime disagree on which shape the indices then count in.
  if (call.has_input(2) && call.sizes(call.input(2), "output_shape") != shape) {
    unsupported("an output_shape other than the one that its kernel_shape, strides and pads give");
  }
  const Shape flat = {product(x.shape())};
  const Tensor zeros = x.sibling(call.builder().splat(x.dtype(), {product(shape)}, {}));
  return scatter(Op::select, zeros, call.input(1).reshape(flat), x.reshape(flat), 0).reshape(shape);
}

constexpr Operator kScatterOperators[] = {
    {"MaxUnpool", max_unpool}, {"Scatter", scatter_elements},     {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd}, {"TensorScatter", tensor_scatter},
};

}  // namespace

std::span<const Operator> scatter_operators() { return kScatterOperators; }

}  // namespace preheat::importer
