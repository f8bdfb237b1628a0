// Walks a graph: its host steps, its checks and its updates in place.
#include "ir/interpreter.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"

namespace preheat {
namespace {

using Sizes = std::vector<int64_t>;

// A variable's bytes are the interpreter's own, and every value that lies in it shares them.
void write_part(const Array& whole, const Array& part, const Sizes& start) {
  if (part.size() == 0) return;
  const size_t width = size_of(part.dtype);
  const int64_t run = part.shape.empty() ? 1 : part.shape.back();
  for (int64_t first = 0; first < part.size(); first += run) {
    int64_t to = 0;
    int64_t rest = first;
    int64_t stride = 1;
    for (size_t axis = start.size(); axis-- > 0; stride *= whole.shape[axis]) {
      if (start[axis] < 0 || start[axis] + part.shape[axis] > whole.shape[axis]) fail_internal("an update overhangs");
      to += (start[axis] + rest % part.shape[axis]) * stride;
      rest /= part.shape[axis];
    }
    part.bytes.view.copy(const_cast<char*>(whole.bytes.view.data()) + to * width, run * width, first * width);
  }
}

class Walk {
 public:
  Walk(const Graph& graph, std::map<NodeId, Array> inputs, Sizes dims, Rank rank)
      : graph_(graph), values_(std::move(inputs)), dims_(std::move(dims)), rank_(std::move(rank)) {
    for (size_t id = 0; id < dims_.size(); ++id) {
      if (graph.dims[id].mesh_axis >= 0) dims_[id] = graph.mesh.coordinate(rank_.number, graph.dims[id].mesh_axis);
    }
  }

  // For constants, which are the same in every branch.
  Walk&& ignoring_conditions() && {
    heeds_conditions_ = false;
    return std::move(*this);
  }

  // Refuses the call unless each check holds whose last dim is in first..last.
  void run_checks(int first, int last) const {
    for (const Check& check : graph_.checks) {
      int own = -1;
      for_each_symbol(check.value, [&](const Atom& dim) { own = std::max(own, dim.id); });
      if (own >= first && own <= last && evaluate(check.value, dims_) < 0)
        fail(ErrorKind::invalid, "{}", check.message);
    }
  }

  // Evaluates what `wanted` needs and no more. Outside loops, a value is dropped after its last use.
  std::vector<Array> run(const std::vector<NodeId>& wanted) && {
    for (std::vector<NodeId> pending = wanted; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (uses_[id]++ == 0) pending.insert(pending.end(), graph_[id].operands.begin(), graph_[id].operands.end());
    }
    for (auto next = uses_.begin(); next != uses_.end(); ++next) {
      const NodeId id = next->first;
      if (graph_[id].op == Op::repeat && goes_back(graph_[id])) {
        next = uses_.find(loops_.back());
      } else if (graph_[id].op != Op::input) {
        values_[id] = visit(id);
      }
    }
    std::vector<Array> results;
    results.reserve(wanted.size());
    for (const NodeId id : wanted) results.push_back(values_.at(id));
    return results;
  }

 private:
  void set_dim(const Node& step, int64_t value) {
    const Dim& dim = graph_.dims[step.axes[0]];
    if (value > dim.range.high) {
      fail(ErrorKind::invalid, "the {} passes {}; raise --max-trips", printable(dim.name), dim.range.high);
    }
    dims_[step.axes[0]] = value;
    run_checks(step.axes[0], step.axes[0]);
  }

  // A loop that is not entered is walked once, with every condition 0.
  bool goes_back(const Node& repeat) {
    const Node& loop = graph_[loops_.back()];
    const int64_t trips = evaluate(loop.index[0], dims_) * (dims_[loop.axes[0]] + 1);
    const bool again = trips > 0 && evaluate(repeat.index[0], dims_) > 0;
    set_dim(again ? loop : repeat, trips);
    if (!again) loops_.pop_back();
    return again;
  }

  Sizes sizes_of(std::span<const Expr> exprs) const {
    Sizes sizes;
    for (const Expr& e : exprs) sizes.push_back(std::max<int64_t>(evaluate(e, dims_), 0));
    return sizes;
  }

  // A loop's stack is declared within it, and lasts from trip to trip.
  Array variable(NodeId id) const {
    Array value = {graph_[id].dtype, sizes_of(graph_[id].shape)};
    const auto earlier = values_.find(id);
    if (earlier != values_.end() && earlier->second.shape == value.shape) return earlier->second;
    const auto bytes = std::make_shared<std::string>(value.size() * size_of(value.dtype), '\0');
    value.bytes = {*bytes, bytes};
    return value;
  }

  // A node whose condition is 0 is never read, and stays empty.
  Array visit(NodeId id) {
    const Node& node = graph_[id];
    std::vector<Array> operands;
    for (const NodeId operand : node.operands) {
      operands.push_back(values_.at(operand));
      if (loops_.empty() && --uses_[operand] == 0) values_.erase(operand);
    }
    if (node.op == Op::variable) return variable(id);
    const bool runs = node.condition == 1 || !heeds_conditions_ || evaluate(node.condition, dims_) != 0;
    if (!runs) return node.op == Op::update ? operands[0] : Array{node.dtype, Sizes(node.rank())};
    switch (node.op) {
      case Op::copy: return {node.dtype, operands[0].shape, Bytes::own(std::string(operands[0].bytes.view))};
      case Op::update: write_part(operands[0], operands[1], sizes_of(node.index)); return operands[0];
      case Op::measure: set_dim(node, operands[0].at(0).integer()); return {};
      case Op::loop:
        loops_.push_back(id);
        set_dim(node, 0);
        return {};
      case Op::repeat: return {};
      case Op::custom:
        fail(ErrorKind::invalid, "the interpreter cannot run the custom operator {}; look at its results with --keep",
             quote(node.custom->name));
      default: return (is_collective(node.op) && rank_.meet ? rank_.meet : evaluate_node)(node, operands, dims_);
    }
  }

  const Graph& graph_;
  std::map<NodeId, Array> values_;
  Sizes dims_;
  Rank rank_;
  bool heeds_conditions_ = true;
  std::map<NodeId, int> uses_;  // that are still to come
  std::vector<NodeId> loops_;   // that are open
};

}  // namespace

Array evaluate_constant(const Graph& graph, NodeId node, int rank) {
  const Sizes dims(graph.mesh.axes.empty() ? 0 : graph.dims.size());
  return Walk(graph, {}, dims, {rank}).ignoring_conditions().run({node})[0];
}

uint32_t mesh_axes_behind(const Graph& graph, NodeId node) {
  uint32_t axes = 0;
  for (std::set<NodeId> pending = {node}; !graph.mesh.axes.empty() && !pending.empty();) {
    const Node& next = graph[pending.extract(std::prev(pending.end())).value()];
    pending.insert(next.operands.begin(), next.operands.end());
    if (next.op != Op::weight) continue;
    for (const Expr& e : next.index) {
      for_each_symbol(e, [&](const Atom& symbol) {
        if (symbol.kind == Atom::Kind::dim) axes |= 1U << graph.dims[symbol.id].mesh_axis;
      });
    }
  }
  return axes;
}

std::vector<Array> interpret(const Graph& graph, std::span<const Array> inputs, const Rank& rank) {
  Sizes dims(graph.dims.size());
  std::map<NodeId, Array> values;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const Node& input = graph[graph.inputs[i].node];
    values[graph.inputs[i].node] = inputs[i];
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (input.shape[axis].terms().size() != 1 || input.shape[axis].constant_term() != 0) continue;
      const Term& size = input.shape[axis].terms()[0];
      const Atom& dim = *size.factors[0];
      if (size.factors.size() > 1 || dim.kind != Atom::Kind::dim || size.coefficient != graph.dims[dim.id].unit)
        continue;
      dims[dim.id] = inputs[i].shape.at(axis) / size.coefficient;
    }
  }
  Walk walk(graph, std::move(values), std::move(dims), rank);
  walk.run_checks(-1, static_cast<int>(std::ranges::count(graph.dims, false, &Dim::is_set_by_step)) - 1);
  std::vector<NodeId> wanted;
  for (const Port& output : graph.outputs) wanted.push_back(output.node);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.must_run(id)) wanted.push_back(id);
  }
  std::vector<Array> results = std::move(walk).run(wanted);
  results.resize(graph.outputs.size());
  return results;
}

}  // namespace preheat
