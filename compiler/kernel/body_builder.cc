#include "kernel/body_builder.h"

#include <algorithm>

#include "passes/rewrite.h"

namespace preheat {
namespace {

std::vector<Expr> unproved(std::vector<Expr> guards) {
  std::erase_if(guards, is_nonnegative);
  return guards;
}

// Of two guards that differ by a constant only the stricter stays, or nested concatenations would pile them up.
std::vector<Expr> joined(std::vector<Expr> guards, const std::vector<Expr>& more) {
  for (const Expr& guard : more) {
    const auto alike = std::ranges::find_if(guards, [&](const Expr& other) { return (other - guard).is_constant(); });
    if (alike == guards.end()) {
      guards.push_back(guard);
    } else {
      *alike = min(*alike, guard);
    }
  }
  return guards;
}

}  // namespace

BodyBuilder::BodyBuilder(const Graph& graph, const Placements& placements, NodeId root, Kernel& kernel)
    : graph_(graph), placements_(placements), root_(root), kernel_(kernel) {
  if (graph[root].op == Op::custom) return;
  Parameter& result = kernel.parameters[add_parameter(root, placements[root].order)];
  result.written = true;
  result.updated = graph[root].in_place;
}

void BodyBuilder::store_root(const Index& index, std::vector<Loop> loops) {
  const Node& root = graph_[root_];
  open_.push_back({.loops = std::move(loops)});
  const int value = compute_element(root_, index, {});
  Index place = index;
  for (int axis = 0; root.op == Op::update && axis < root.rank(); ++axis) place[axis] += root.index[axis];
  close_sweep({.kind = Step::Kind::store,
               .dtype = root.dtype,
               .args = {value},
               .access = {.offset = element_offset(root.shape, placements_[root_].order, place)}});
}

Access BodyBuilder::operand_access(NodeId operand, const Index& index) {
  const Node& node = graph_[operand];
  if (!placements_[operand].is_stored()) {
    note_origins(node);
    return operand_access(node.operands[0], substitute_all(node.index, index));
  }
  const std::vector<int>& order = placements_[operand].order;
  return {.parameter = add_parameter(operand, order), .offset = element_offset(node.shape, order, index)};
}

int BodyBuilder::element(NodeId id, const Index& index, const Guards& guards) {
  const bool everywhere = graph_[id].op == Op::splat;
  const std::tuple key(id, everywhere ? Index() : index, everywhere ? Guards() : guards);
  if (const auto found = elements_.find(key); found != elements_.end()) return found->second;
  const bool is_formula = graph_[id].op == Op::splat || graph_[id].op == Op::iota;
  return elements_[key] =
             placements_[id].is_stored() && !is_formula ? load(id, index, guards) : compute_element(id, index, guards);
}

int BodyBuilder::compute_element(NodeId id, const Index& index, const Guards& guards) {
  const Node& node = graph_[id];
  if (node.op != Op::splat) note_origins(node);
  switch (node.op) {
    case Op::splat: return constant(node.dtype, node.value);
    case Op::iota: return index_value(substitute(node.index[0], index));
    case Op::view: return view_element(node, index, guards);
    case Op::concat: return concat_element(node, index, guards);
    case Op::gather: return gather_element(node, index, guards);
    case Op::reduce: return reduce_element(node, index);
    case Op::copy:
    case Op::update:
    case Op::measure: return element(node.operands.back(), index, guards);
    case Op::matmul:
    case Op::conv: return emit({.kind = Step::Kind::product, .dtype = node.dtype});
    default: break;
  }
  std::vector<int> args;
  args.reserve(node.operands.size());
  for (const NodeId operand : node.operands) args.push_back(element(operand, index, guards));
  return compute(node.op, node.dtype, std::move(args));
}

int BodyBuilder::load(NodeId id, const Index& index, const Guards& guards) {
  std::vector<int> order = placements_[id].order;
  // A constant can lie as this kernel likes: a depthwise filter gets its channels innermost.
  if (placements_[id].storage == Storage::constant && !kernel_.contraction && !kernel_.parallel.empty()) {
    const auto& root_order = placements_[root_].order;
    const auto follows = [&](int axis) { return index[axis] == kernel_.parallel.back().index(); };
    const auto found = std::ranges::find_if(order, follows);
    if (found != order.end() && !std::ranges::is_sorted(root_order)) std::rotate(found, found + 1, order.end());
  }
  return emit({.kind = Step::Kind::load,
               .dtype = graph_[id].dtype,
               .access = {parameter_for(id, order), element_offset(graph_[id].shape, order, index), guards}});
}

int BodyBuilder::view_element(const Node& view, const Index& index, const Guards& guards) {
  const Guards own = unproved(substitute_all(view.guards, index));
  const int value = element(view.operands[0], substitute_all(view.index, index), joined(guards, own));
  const bool load_fills = kernel_.steps[value].kind == Step::Kind::load && view.value == Scalar();
  return own.empty() || load_fills ? value : select_where(own, value, constant(view.dtype, view.value));
}

int BodyBuilder::concat_element(const Node& concat, const Index& index, const Guards& guards) {
  const int axis = concat.axes[0];
  std::optional<int> value;
  Index inner = index;
  for (const NodeId part : concat.operands) {
    const Expr& length = graph_[part].shape[axis];
    // At either end there is no neighbour to tell the part from.
    const Guards after_start = value ? unproved({inner[axis]}) : Guards();
    const bool is_last = inner[axis] - length + concat.shape[axis] == index[axis];
    const Guards before_end = is_last ? Guards() : unproved({length - 1 - inner[axis]});
    const int from_part = element(part, inner, joined(guards, joined(after_start, before_end)));
    value = after_start.empty() ? from_part : select_where(after_start, from_part, *value);
    inner[axis] += -length;
  }
  return *value;
}

int BodyBuilder::gather_element(const Node& gather, const Index& index, const Guards& guards) {
  constexpr DType kIndex = DType::i64;
  const NodeId data = gather.operands[0];
  const Shape& shape = graph_[data].shape;
  const std::vector<int>& order = placements_[data].order;
  std::optional<int> moved;
  for (size_t i = 0; i < gather.axes.size(); ++i) {
    const Expr& extent = shape[gather.axes[i]];
    const int given = element(gather.operands[1 + i], index, guards);
    const int zero = constant(kIndex, {});
    const int negative = compute(Op::less, DType::boolean, {given, zero});
    const int wrapped =
        compute(Op::select, kIndex, {negative, compute(Op::add, kIndex, {given, index_value(extent)}), given});
    const int clamped = compute(Op::max, kIndex, {compute(Op::min, kIndex, {wrapped, index_value(extent - 1)}), zero});
    Index unit(shape.size());
    unit[gather.axes[i]] = 1;
    const int distance = compute(Op::mul, kIndex, {clamped, index_value(element_offset(shape, order, unit))});
    moved = moved ? compute(Op::add, kIndex, {*moved, distance}) : distance;
  }
  const Expr offset = element_offset(shape, order, substitute_all(gather.index, index));
  return emit({.kind = Step::Kind::load,
               .dtype = gather.dtype,
               .args = {*moved},
               .access = {parameter_for(data, order), offset, guards}});
}

int BodyBuilder::reduce_element(const Node& reduce, Index index) {
  Sweep sweep;
  for (const int axis : reduce.axes) {
    const Loop loop = new_loop(graph_[reduce.operands[0]].shape[axis]);
    if (loop.extent != 1) sweep.loops.push_back(loop);
    index.insert(index.begin() + axis, loop.index());
  }
  if (sweep.loops.empty()) return element(reduce.operands[0], index, {});
  open_.push_back(std::move(sweep));
  const int value = element(reduce.operands[0], index, {});
  return close_sweep({.kind = Step::Kind::reduce, .dtype = reduce.dtype, .op = reduce.combine, .args = {value}});
}

int BodyBuilder::add_parameter(NodeId id, const std::vector<int>& order) {
  const Node& node = graph_[id];
  Parameter parameter{.node = id,
                      .dtype = node.dtype,
                      .layout = layout_name(order),
                      .constant = placements_[id].storage == Storage::constant};
  if (parameter.constant && !std::ranges::is_sorted(order)) {
    Node& view = parameter.packing.emplace(Node{.op = Op::view, .dtype = node.dtype});
    Index index(order.size());
    for (const int axis : order) {
      index[axis] = Expr::var(view.rank(), node.shape[axis]);
      view.shape.push_back(node.shape[axis]);
    }
    view.index = {flatten_index(index, node.shape)};
  }
  kernel_.parameters.push_back(std::move(parameter));
  return static_cast<int>(kernel_.parameters.size()) - 1;
}

int BodyBuilder::parameter_for(NodeId id, const std::vector<int>& order) {
  if (graph_[root_].op == Op::update && graph_.home_of(id) == graph_.home_of(root_)) return 0;
  const auto [found, is_new] = parameters_.try_emplace({id, order});
  if (is_new) found->second = add_parameter(id, order);
  return found->second;
}

void BodyBuilder::note_origins(const Node& node) { kernel_.origins = merge_origins(kernel_.origins, node.origins); }

int BodyBuilder::emit(Step step) {
  const int id = static_cast<int>(kernel_.steps.size());
  Sweep& sweep = open_.back();
  const auto varies = [&](const Expr& e) {
    return std::ranges::any_of(sweep.loops, [&](const Loop& loop) { return uses_var(e, loop.var); });
  };
  const auto in_sweep = [&](int arg) { return std::ranges::binary_search(sweep.steps, arg); };
  if (varies(step.access.offset) || std::ranges::any_of(step.access.guards, varies) ||
      std::ranges::any_of(step.args, in_sweep)) {
    sweep.steps.push_back(id);
  } else {
    if (kernel_.sweeps.empty() || !kernel_.sweeps.back().loops.empty()) kernel_.sweeps.emplace_back();
    kernel_.sweeps.back().steps.push_back(id);
  }
  kernel_.steps.push_back(std::move(step));
  return id;
}

int BodyBuilder::close_sweep(Step last) {
  const int id = static_cast<int>(kernel_.steps.size());
  if (open_.back().loops.empty()) {
    emit(std::move(last));
  } else {
    kernel_.steps.push_back(std::move(last));
    open_.back().steps.push_back(id);
    kernel_.sweeps.push_back(std::move(open_.back()));
  }
  open_.pop_back();
  return id;
}

int BodyBuilder::constant(DType dtype, Scalar value) {
  return emit({.kind = Step::Kind::constant, .dtype = dtype, .value = value});
}

int BodyBuilder::index_value(const Expr& value) {
  if (value.is_constant()) return constant(DType::i64, Scalar::from_integer(value.constant_term()));
  return emit({.kind = Step::Kind::index, .dtype = DType::i64, .access = {.offset = value}});
}

int BodyBuilder::compute(Op op, DType dtype, std::vector<int> args) {
  return emit({.kind = Step::Kind::compute, .dtype = dtype, .op = op, .args = std::move(args)});
}

int BodyBuilder::select_where(const Guards& guards, int inside, int outside) {
  const int condition = emit({.kind = Step::Kind::condition, .dtype = DType::boolean, .access = {.guards = guards}});
  return compute(Op::select, kernel_.steps[inside].dtype, {condition, inside, outside});
}

}  // namespace preheat
