#include "kernel/lower.h"

#include <algorithm>

#include "kernel/body_builder.h"
#include "kernel/loops.h"

namespace preheat {
namespace {

using Index = std::vector<Expr>;

// A run of depth shorter than this costs more to set up than to multiply.
constexpr int64_t kShortDepth = 16;

// A contraction's loops, before each kind is flattened into one.
struct Nests {
  std::vector<Loop> batch;
  std::vector<Loop> row;
  std::vector<Loop> tap;
  std::vector<Loop> depth;
  Loop column;
  Index result;
};

// How many neighbours along a batch axis share their right operand, as a group of query heads does its keys.
int64_t group_size(const Node& right, int axis) {
  const Expr position = Expr::var(axis, right.shape[axis]);
  for (const Expr& e : right.op == Op::view ? right.index : Index()) {
    for (const Term& term : e.terms()) {
      const Atom& atom = *term.factors.back();
      const int64_t size =
          atom.kind == Atom::Kind::floor_div && atom.a == position ? atom.b.as_constant().value_or(1) : 1;
      if (size > 1 && is_multiple_of(right.shape[axis], size)) return size;
    }
  }
  return 1;
}

Nests lower_matmul(const Graph& graph, const Node& matmul, BodyBuilder& body, Contraction& product) {
  std::vector<Loop> axes;
  Nests nests;
  for (int axis = 0; axis < matmul.rank(); ++axis) {
    const int64_t group = axis < matmul.rank() - 2 ? group_size(graph[matmul.operands[1]], axis) : 1;
    nests.result.push_back(axes.emplace_back(body.new_loop(floor_div(matmul.shape[axis], group))).index() * group);
    if (group > 1) nests.result.back() += axes.emplace_back(body.new_loop(group)).index();
  }
  nests.column = axes.back();
  nests.depth = {body.new_loop(graph[matmul.operands[0]].shape.back())};
  Index left = nests.result;
  Index right = nests.result;
  left.back() = right[right.size() - 2] = nests.depth[0].index();
  product.lhs = body.operand_access(matmul.operands[0], left);
  product.rhs = body.operand_access(matmul.operands[1], right);
  // Batches that share the right operand are more rows of one product.
  for (const Loop& axis : std::span(axes).first(axes.size() - 1)) {
    (uses_var(product.rhs.offset, axis.var) ? nests.batch : nests.row).push_back(axis);
  }
  return nests;
}

Nests lower_conv(const Graph& graph, const Node& conv, BodyBuilder& body, Contraction& product) {
  const Shape& image = graph[conv.operands[0]].shape;
  const Shape& filters = graph[conv.operands[1]].shape;
  Nests nests{.batch = {body.new_loop(conv.groups)},
              .row = {body.new_loop(conv.shape[0])},
              .depth = {body.new_loop(filters[1])},
              .column = body.new_loop(floor_div(filters[0], conv.groups))};
  const Expr group = nests.batch[0].index();
  nests.result = {nests.row[0].index(), group * nests.column.extent + nests.column.index()};
  Index in_image = {nests.row[0].index(), group * filters[1] + nests.depth[0].index()};
  Index in_filters = {nests.result[1], nests.depth[0].index()};
  std::vector<Expr> guards;
  for (int axis = 2; axis < conv.rank(); ++axis) {
    const Window& window = conv.windows[axis - 2];
    nests.result.push_back(nests.row.emplace_back(body.new_loop(conv.shape[axis])).index());
    in_filters.push_back(nests.tap.emplace_back(body.new_loop(filters[axis])).index());
    in_image.push_back(nests.result.back() * window.stride + in_filters.back() * window.dilation - window.pad);
    guards.insert(guards.end(), {in_image.back(), image[axis] - 1 - in_image.back()});
  }
  std::erase_if(guards, is_nonnegative);
  product.lhs = body.operand_access(conv.operands[0], in_image);
  product.rhs = body.operand_access(conv.operands[1], in_filters);
  product.lhs.guards = guards;

  const int last_tap = nests.tap.back().var;
  const bool continues_depth =
      stride_in(product.lhs.offset, last_tap) == filters[1] &&
      std::ranges::none_of(guards, [&](const Expr& guard) { return uses_var(guard, last_tap); });
  if (continues_depth && bounds(filters[1]).high < kShortDepth) {
    nests.depth.insert(nests.depth.begin(), nests.tap.back());
    nests.tap.pop_back();
  }
  const auto is_dense = [](const Window& window) { return window.stride == 1 && window.dilation == 1; };
  if (nests.tap.size() == 2 && conv.rank() == 4 && filters[2] == 3 && filters[3] == 3 &&
      std::ranges::all_of(conv.windows, is_dense)) {
    product.pixels = {conv.shape[0], conv.shape[2], conv.shape[3]};
  }
  return nests;
}

void lower_contraction(const Graph& graph, const Node& node, const Node& root, BodyBuilder& body, Kernel& kernel) {
  Contraction& product = kernel.contraction.emplace(Contraction{.op = node.op});
  const Nests nests =
      node.op == Op::conv ? lower_conv(graph, node, body, product) : lower_matmul(graph, node, body, product);
  // Only reshapes lie between the two, and those keep each element's row-major position.
  body.store_root(
      root.shape == node.shape ? nests.result : split_index(flatten_index(nests.result, node.shape), root.shape), {});

  const auto flatten = [&](const std::vector<Loop>& loops) {
    return flatten_loops(kernel, loops, body.new_loop(1).var);
  };
  product.batch = flatten(nests.batch);
  product.row = flatten(nests.row);
  product.column = nests.column;
  product.tap = flatten(nests.tap);
  product.depth = flatten(nests.depth);
  kernel.parallel = {product.batch, product.row, product.column};
}

void lower_elements(const Shape& shape, const Placement& placement, BodyBuilder& body, Kernel& kernel) {
  Index index(shape.size());
  std::vector<Loop> swept;
  for (const int axis : placement.order) {
    if (shape[axis] == 1) continue;
    std::vector<Loop>& loops = std::ranges::count(placement.swept_axes, axis) > 0 ? swept : kernel.parallel;
    index[axis] = loops.emplace_back(body.new_loop(shape[axis])).index();
  }
  body.store_root(index, std::move(swept));
  coalesce_loops(kernel);
}

void lower_lines(const Graph& graph, const Node& root, const Placement& placement, BodyBuilder& body, Kernel& kernel) {
  const int axis = root.axes[0];
  Index index(root.rank());
  for (const int other : placement.order) {
    if (other == axis || root.shape[other] == 1) continue;
    index[other] = kernel.parallel.emplace_back(body.new_loop(root.shape[other])).index();
  }
  Line& line = kernel.line.emplace(Line{root.op, root.combine, body.new_loop(root.shape[axis])});
  if (root.op == Op::sort) line.count = root.index[0];
  if (root.op == Op::scatter) line.count = graph[root.operands[2]].shape[axis];
  kernel.origins = root.origins;

  index[axis] = line.along.index();
  line.accesses.push_back({.offset = element_offset(root.shape, placement.order, index)});
  line.accesses.push_back(root.in_place ? line.accesses[0] : body.operand_access(root.operands[0], index));
  if (root.op == Op::scatter) index[axis] = body.new_loop(line.count).index();
  for (const NodeId operand : std::span(root.operands).subspan(1)) {
    line.accesses.push_back(body.operand_access(operand, index));
  }
}

void lower_custom(const Graph& graph, const Node& root, BodyBuilder& body, Kernel& kernel) {
  kernel.custom = root.custom;
  kernel.origins = root.origins;
  kernel.parallel = {body.new_loop(product(graph[root.operands.back()].shape))};
  for (const NodeId operand : root.operands) body.operand_access(operand, Index(graph[operand].rank()));
  for (Parameter& parameter : std::span(kernel.parameters).last(root.custom->written)) {
    parameter.written = true;
    parameter.updated = graph[parameter.node].op != Op::variable;
  }
}

// It has only its parameters.
Kernel lower_collective(const Graph& graph, const Placements& placements, NodeId root) {
  const Node& node = graph[root];
  Kernel kernel = {.root = root};
  if (node.op != Op::send)
    kernel.parameters.push_back({.node = root, .dtype = node.dtype, .layout = "dense", .written = true});
  for (const NodeId operand : node.operands) {
    kernel.parameters.push_back({operand, node.dtype, "dense", placements[operand].storage == Storage::constant});
  }
  return kernel;
}

}  // namespace

Kernel lower(const Graph& graph, const Placements& placements, NodeId root) {
  if (is_collective(graph[root].op)) return lower_collective(graph, placements, root);
  Kernel kernel = {.root = root};
  BodyBuilder body(graph, placements, root, kernel);
  if (const auto contraction = placements[root].contraction) {
    lower_contraction(graph, graph[*contraction], graph[root], body, kernel);
  } else if (is_line_op(graph[root].op)) {
    lower_lines(graph, graph[root], placements[root], body, kernel);
  } else if (graph[root].op == Op::custom) {
    lower_custom(graph, graph[root], body, kernel);
  } else {
    lower_elements(written_shape(graph, graph[root]), placements[root], body, kernel);
  }
  verify_kernel(kernel);
  return kernel;
}

}  // namespace preheat
