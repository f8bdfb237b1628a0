#include "ir/builder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace preheat {
namespace {

bool accepts(Accepts kind, DType dtype) {
  switch (kind) {
    case Accepts::any: return true;
    case Accepts::numbers: return dtype != DType::boolean;
    case Accepts::floats: return is_float(dtype);
    case Accepts::bits: return !is_float(dtype);
  }
  return false;
}

// The one dtype of `operands`, which `op` must accept.
DType common_dtype(const Graph& graph, Op op, std::span<const NodeId> operands) {
  const OpTraits& traits = traits_of(op);
  const DType dtype = graph[operands[0]].dtype;
  for (const NodeId operand : operands) {
    if (graph[operand].dtype != dtype) {
      fail(ErrorKind::invalid, "the operands of {} are {} and {}; cast them to one type", traits.name, name_of(dtype),
           name_of(graph[operand].dtype));
    }
  }
  if (!accepts(traits.accepts, dtype)) fail(ErrorKind::invalid, "{} does not take {}", traits.name, name_of(dtype));
  return dtype;
}

Node constant_node(Op op, Array values) {
  return {.op = op,
          .dtype = values.dtype,
          .shape = Shape(values.shape.begin(), values.shape.end()),
          .data = std::make_shared<const Array>(std::move(values))};
}

}  // namespace

void Builder::add_check(const Expr& required, const std::string& message) {
  if (is_nonnegative(required)) return;
  const Expr value = required * condition_;
  for (; checks_seen_ < graph_.checks.size(); ++checks_seen_) checked_.insert(graph_.checks[checks_seen_].value);
  if (!checked_.contains(value)) graph_.checks.push_back({value, message});
}

void Builder::rewind(const Mark& mark) {
  for (; checks_seen_ > mark.checks; --checks_seen_) checked_.erase(graph_.checks[checks_seen_ - 1].value);
  graph_.nodes.resize(mark.nodes);
  graph_.dims.resize(mark.dims);
  graph_.checks.resize(mark.checks);
  origins_ = mark.origins;
  condition_ = mark.condition;
}

NodeId Builder::add(Node node) {
  limit_rank(node.shape.size());
  for (const Expr& extent : node.shape) {
    if (is_nonnegative(extent)) continue;
    const std::string message =
        fmt::format("an axis of size {} must not be negative", to_string(extent, graph_.style()));
    if (bounds(extent).high < 0) fail(ErrorKind::invalid, "{}", message);
    add_check(extent, message);
  }
  if (node.origins.empty()) node.origins = origins_;
  // A constant is the same in every branch, and several may share it.
  const bool is_constant =
      node.operands.empty() && !is_collective(node.op) && std::ranges::all_of(node.shape, &Expr::is_constant);
  node.condition = is_constant ? 1 : condition_;
  return graph_.add(std::move(node));
}

void Builder::require_equal(const Expr& a, const Expr& b, std::string_view what) {
  const Answer answer = is_equal(a, b);
  if (answer == Answer::yes) return;
  const std::string message =
      fmt::format("{} must be equal: {} and {}", what, to_string(a, graph_.style()), to_string(b, graph_.style()));
  if (answer == Answer::no) fail(ErrorKind::invalid, "{}", message);
  add_check(a - b, message);
  add_check(b - a, message);
}

void Builder::require_at_most(const Expr& a, const Expr& b, std::string_view what) {
  const Answer answer = is_at_most(a, b);
  if (answer == Answer::yes) return;
  const std::string message =
      fmt::format("{} must be at most {}, and is {}", what, to_string(b, graph_.style()), to_string(a, graph_.style()));
  if (answer == Answer::no) fail(ErrorKind::invalid, "{}", message);
  add_check(b - a, message);
}

Expr Builder::dim(std::string name, Interval range) {
  if (range.low == range.high) return range.low;
  graph_.dims.push_back({std::move(name), range});
  return Expr::dim(static_cast<int>(graph_.dims.size()) - 1, range);
}

NodeId Builder::input(std::string name, DType dtype, Shape shape) {
  const NodeId id = add({.op = Op::input, .dtype = dtype, .shape = std::move(shape)});
  graph_.inputs.push_back({std::move(name), id});
  return id;
}

void Builder::output(std::string name, NodeId node) { graph_.outputs.push_back({std::move(name), node}); }

NodeId Builder::weight(Array values) { return graph_.add(constant_node(Op::weight, std::move(values))); }

NodeId Builder::table(Array values) { return add(constant_node(Op::table, std::move(values))); }

NodeId Builder::splat(DType dtype, Shape shape, Scalar value) {
  return add({.op = Op::splat, .dtype = dtype, .shape = std::move(shape), .value = value});
}

NodeId Builder::like(NodeId node, double value) {
  return splat(dtype(node), shape(node), Scalar::of(dtype(node), value));
}

NodeId Builder::iota(Shape shape, Expr value) {
  return add({.op = Op::iota, .dtype = DType::i64, .shape = std::move(shape), .index = {std::move(value)}});
}

NodeId Builder::scalar(Op op, std::vector<NodeId> operands) {
  if (op == Op::select && dtype(operands[0]) != DType::boolean) {
    fail(ErrorKind::invalid, "a condition must be bool, and is {}", name_of(dtype(operands[0])));
  }
  const DType operand_dtype = common_dtype(graph_, op, std::span(operands).subspan(op == Op::select ? 1 : 0));
  Shape result = shape(operands[0]);
  for (const NodeId operand : operands) result = broadcast_shape(result, shape(operand));
  for (NodeId& operand : operands) operand = broadcast(operand, result);
  return add({.op = op,
              .dtype = traits_of(op).gives_bool ? DType::boolean : operand_dtype,
              .shape = std::move(result),
              .operands = std::move(operands)});
}

NodeId Builder::cast(NodeId x, DType to) {
  return dtype(x) == to ? x : add({.op = Op::cast, .dtype = to, .shape = shape(x), .operands = {x}});
}

NodeId Builder::view(NodeId x, Shape result, std::vector<Expr> index, std::vector<Expr> guards, Scalar fill) {
  std::erase_if(guards, is_nonnegative);
  if (guards.empty() && result == graph_[x].shape && index == axis_vars(result)) return x;
  if (guards.empty()) fill = {};
  return add({.op = Op::view,
              .dtype = dtype(x),
              .shape = std::move(result),
              .operands = {x},
              .index = std::move(index),
              .guards = std::move(guards),
              .value = fill});
}

NodeId Builder::reshape(NodeId x, Shape result) {
  const Shape source = shape(x);
  require_equal(product(source), product(result), "the element counts before and after a reshape");
  std::vector<Expr> index = split_index(flatten_index(axis_vars(result), result), source);
  return view(x, std::move(result), std::move(index));
}

NodeId Builder::transpose(NodeId x, std::span<const int> order) {
  Shape result;
  std::vector<Expr> index(order.size());
  for (const int axis : order) {
    result.push_back(graph_[x].shape.at(axis));
    index.at(axis) = Expr::var(static_cast<int>(result.size()) - 1, result.back());
  }
  return view(x, std::move(result), std::move(index));
}

NodeId Builder::broadcast(NodeId x, Shape result) {
  const Shape source = shape(x);
  if (source == result) return x;
  if (source.size() > result.size()) {
    fail(ErrorKind::invalid, "shape {} does not broadcast to {}", to_string(source, graph_.style()),
         to_string(result, graph_.style()));
  }
  const size_t added = result.size() - source.size();
  std::vector<Expr> index(source.size());
  for (size_t axis = 0; axis < source.size(); ++axis) {
    if (source[axis] == 1) continue;
    require_equal(source[axis], result[added + axis], "sizes that broadcast together");
    index[axis] = Expr::var(static_cast<int>(added + axis), result[added + axis]);
  }
  return view(x, std::move(result), std::move(index));
}

Shape Builder::broadcast_shape(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& other = a.size() >= b.size() ? b : a;
  for (size_t axis = 0; axis < other.size(); ++axis) {
    Expr& extent = result[result.size() - other.size() + axis];
    if (other[axis] == 1) continue;
    if (extent != 1) require_equal(extent, other[axis], "sizes that broadcast together");
    // Of two sizes that must be equal, the simpler serves later steps better.
    const bool simpler = other[axis].is_constant() || (other[axis].as_atom() != nullptr && !extent.is_constant() &&
                                                       other[axis].as_atom()->kind == Atom::Kind::dim &&
                                                       (extent.as_atom() == nullptr || other[axis] < extent));
    if (extent == 1 || simpler) extent = other[axis];
  }
  return result;
}

NodeId Builder::slice(NodeId x, int axis, const Expr& start, const Expr& count, int64_t step) {
  Shape result = shape(x);
  result[axis] = count;
  std::vector<Expr> index = axis_vars(result);
  index[axis] = start + index[axis] * step;
  return view(x, std::move(result), std::move(index));
}

NodeId Builder::pad(NodeId x, std::span<const Expr> before, std::span<const Expr> after, Scalar fill) {
  const Shape source = shape(x);
  Shape result;
  std::vector<Expr> index;
  std::vector<Expr> guards;
  for (int axis = 0; axis < rank(x); ++axis) {
    result.push_back(source[axis] + before[axis] + after[axis]);
    index.push_back(Expr::var(axis, result.back()) - before[axis]);
    guards.insert(guards.end(), {index.back(), source[axis] - 1 - index.back()});
  }
  return view(x, std::move(result), std::move(index), std::move(guards), fill);
}

NodeId Builder::windows(NodeId x, const Shape& positions, const Shape& taps, std::span<const Window> windows,
                        Scalar fill) {
  const Shape source = shape(x);
  Shape result = {source[0], source[1]};
  result.insert(result.end(), positions.begin(), positions.end());
  result.insert(result.end(), taps.begin(), taps.end());
  const std::vector<Expr> vars = axis_vars(result);
  std::vector<Expr> index = {vars[0], vars[1]};
  std::vector<Expr> guards;
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    const Window& window = windows[axis];
    index.push_back(vars[2 + axis] * window.stride + vars[2 + windows.size() + axis] * window.dilation - window.pad);
    guards.insert(guards.end(), {index.back(), source[2 + axis] - 1 - index.back()});
  }
  return view(x, std::move(result), std::move(index), std::move(guards), fill);
}

NodeId Builder::concat(std::vector<NodeId> parts, int axis) {
  const DType result_dtype = common_dtype(graph_, Op::concat, parts);
  if (parts.size() == 1) return parts[0];
  Shape result = shape(parts[0]);
  Expr total;
  for (NodeId& part : parts) {
    if (rank(part) != std::ssize(result)) fail(ErrorKind::invalid, "the parts of a concatenation differ in rank");
    result[axis] = graph_[part].shape[axis];
    total += result[axis];
    for (size_t other = 0; other < result.size(); ++other) {
      require_equal(graph_[part].shape[other], result[other], "the other axes of a concatenation's parts");
    }
    part = view(part, result, axis_vars(result));
  }
  result[axis] = total;
  return add({.op = Op::concat,
              .dtype = result_dtype,
              .shape = std::move(result),
              .operands = std::move(parts),
              .axes = {axis}});
}

NodeId Builder::gather(NodeId data, std::vector<int> axes, std::vector<NodeId> positions, std::vector<Expr> index) {
  Node node{.op = Op::gather, .dtype = dtype(data), .shape = shape(positions[0]), .operands = {data}};
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!is_integer(dtype(positions[i]))) {
      fail(ErrorKind::invalid, "indices must be integers, and are {}", name_of(dtype(positions[i])));
    }
    require_at_most(min(product(node.shape), 1), graph_[data].shape[axes[i]], "the indices taken from an empty axis");
    node.operands.push_back(cast(positions[i], DType::i64));
    index[axes[i]] = 0;
  }
  node.index = std::move(index);
  node.axes = std::move(axes);
  return add(std::move(node));
}

NodeId Builder::reduce(Op combine, NodeId x, std::vector<int> axes, bool keep_axes) {
  if (axes.empty()) return x;
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  Shape kept = shape(x);
  Shape result;
  for (int axis = 0; axis < rank(x); ++axis) {
    if (std::ranges::binary_search(axes, axis)) {
      kept[axis] = 1;
    } else {
      result.push_back(kept[axis]);
    }
  }
  const NodeId id = add({.op = Op::reduce,
                         .dtype = common_dtype(graph_, combine, {&x, 1}),
                         .shape = std::move(result),
                         .operands = {x},
                         .axes = std::move(axes),
                         .combine = combine});
  return keep_axes ? reshape(id, std::move(kept)) : id;
}

Expr Builder::add_step(Node node, std::string_view noun, int64_t most) {
  const int id = static_cast<int>(graph_.dims.size());
  const std::string owner = origins_.empty() ? "" : " of " + graph_.origins[origins_[0]];
  graph_.dims.push_back({std::string(noun) + owner, {0, most}, true});
  node.dtype = DType::i64;
  node.axes = {id};
  add(std::move(node));
  return Expr::dim(id, {0, most});
}

Expr Builder::measure(NodeId count, int64_t most) {
  if (most <= 0) return 0;
  // The host reads it in every call, so outside its branch it is 0.
  const Expr branch = std::exchange(condition_, 1);
  Expr dim = add_step({.op = Op::measure, .operands = {view(count, {}, {}, {branch - 1})}}, "count", most);
  condition_ = branch;
  return dim;
}

Expr Builder::loop(const Expr& enters, int64_t most) {
  return add_step({.op = Op::loop, .index = {enters}}, "trip", most - 1);
}

Expr Builder::repeat(const Expr& again, int64_t most) {
  return add_step({.op = Op::repeat, .index = {again}}, "trips", most);
}

NodeId Builder::copy(NodeId x) { return add({.op = Op::copy, .dtype = dtype(x), .shape = shape(x), .operands = {x}}); }

NodeId Builder::variable(DType dtype, Shape shape) {
  return add({.op = Op::variable, .dtype = dtype, .shape = std::move(shape)});
}

NodeId Builder::update(NodeId whole, NodeId part, std::vector<Expr> start) {
  start.resize(rank(whole));
  return add({.op = Op::update,
              .dtype = common_dtype(graph_, Op::update, std::vector{whole, part}),
              .shape = shape(whole),
              .operands = {whole, part},
              .index = std::move(start),
              .in_place = true});
}

NodeId Builder::bitcast(NodeId x, DType to) {
  const DType from = dtype(x);
  if (from == to) return x;
  if (size_of(from) != size_of(to)) {
    fail(ErrorKind::invalid, "the bits of {} cannot be read as {}, which has another width", name_of(from),
         name_of(to));
  }
  if (from == DType::boolean || to == DType::boolean) return cast(x, to);
  return add({.op = Op::bitcast, .dtype = to, .shape = shape(x), .operands = {x}});
}

NodeId Builder::scan(Op combine, NodeId x, int axis) {
  const DType result = common_dtype(graph_, Op::scan, {&x, 1});
  return add({.op = Op::scan, .dtype = result, .shape = shape(x), .operands = {x}, .axes = {axis}, .combine = combine});
}

NodeId Builder::sort(Op first, NodeId x, int axis, const Expr& count) {
  require_at_most(count, graph_[x].shape[axis], "the number of elements taken from a sorted axis");
  const NodeId order = add({.op = Op::sort,
                            .dtype = DType::i64,
                            .shape = shape(x),
                            .operands = {x},
                            .index = {count},
                            .axes = {axis},
                            .combine = first});
  return slice(order, axis, 0, count);
}

NodeId Builder::scatter(Op combine, NodeId data, NodeId positions, NodeId updates, int axis) {
  const DType result = common_dtype(graph_, combine == Op::select ? Op::scatter : combine, std::vector{data, updates});
  Shape lines = shape(data);
  lines[axis] = graph_[updates].shape[axis];
  if (lines[axis] == 0) return data;
  std::vector<NodeId> operands = {data, broadcast(cast(positions, DType::i64), lines), broadcast(updates, lines)};
  return add({.op = Op::scatter,
              .dtype = result,
              .shape = shape(data),
              .operands = std::move(operands),
              .axes = {axis},
              .combine = combine});
}

NodeId Builder::matmul(NodeId a, NodeId b) {
  const DType result_dtype = common_dtype(graph_, Op::matmul, std::vector{a, b});
  const Shape left = shape(a);
  const Shape right = shape(b);
  const Expr& rows = left[left.size() - 2];
  const Expr& depth = right[right.size() - 2];
  require_equal(left.back(), depth, "the inner sizes of a matrix product");
  const Shape batch = broadcast_shape({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  const auto batched = [&](const Expr& height, const Expr& width) {
    Shape result = batch;
    result.insert(result.end(), {height, width});
    return result;
  };
  const NodeId lhs = broadcast(a, batched(rows, depth));
  const NodeId rhs = broadcast(b, batched(depth, right.back()));
  return add({.op = Op::matmul, .dtype = result_dtype, .shape = batched(rows, right.back()), .operands = {lhs, rhs}});
}

NodeId Builder::conv(NodeId x, NodeId filters, const Shape& positions, std::vector<Window> windows, int64_t groups) {
  const Shape image = shape(x);
  const Shape kernel = shape(filters);
  if (image.size() != kernel.size() || image.size() != positions.size() + 2 || groups < 1) {
    fail(ErrorKind::invalid, "a convolution of {} by {} in {} groups is not defined", to_string(image, graph_.style()),
         to_string(kernel, graph_.style()), groups);
  }
  require_equal(image[1], kernel[1] * groups, "a convolution's input channels and its filters'");
  require_equal(mod(kernel[0], groups), 0, "zero and the output channels left over from the groups");
  Shape result = {image[0], kernel[0]};
  result.insert(result.end(), positions.begin(), positions.end());
  return add({.op = Op::conv,
              .dtype = common_dtype(graph_, Op::conv, std::vector{x, filters}),
              .shape = std::move(result),
              .operands = {x, filters},
              .windows = std::move(windows),
              .groups = groups});
}

}  // namespace preheat
