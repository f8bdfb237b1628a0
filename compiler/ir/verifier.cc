#include "ir/verifier.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace preheat {
namespace {

class NodeVerifier {
 public:
  NodeVerifier(const Graph& graph, NodeId id, int listings, std::string_view culprit)
      : graph_(graph), id_(id), node_(graph[id]), listings_(listings), culprit_(culprit) {}

  void verify() const {
    const int arity = traits_of(node_.op).arity;
    const bool has_some = node_.op == Op::broadcast ? node_.operands.size() <= 1 : !node_.operands.empty();
    require(arity < 0 ? has_some : std::ssize(node_.operands) == arity, "has the wrong operand count");
    for (const NodeId operand : node_.operands) require(operand >= 0 && operand < id_, "uses a later value");
    for (const Expr& extent : node_.shape) require(!uses_any_var(extent), "has a variable in its shape");
    for (const int origin : node_.origins) require(origin < std::ssize(graph_.origins), "has an unknown origin");
    for (const Expr& e : node_.index) verify_symbols(e);
    for (const Expr& e : node_.guards) verify_symbols(e);

    if (node_.in_place) require(is_pinned(graph_[graph_.home_of(id_)].op), "lies in a buffer that a pass may remove");

    if (is_collective(node_.op)) return verify_collective();
    switch (node_.op) {
      case Op::input: return require(listings_ == 1, "is not listed once");
      case Op::weight:
      case Op::table: return verify_data();
      case Op::splat:
      case Op::variable: return;
      case Op::update: return verify_update();
      case Op::alias: return verify_alias();
      case Op::custom: return require(node_.custom != nullptr, "has no code");
      case Op::loop:
      case Op::repeat: return verify_step();
      case Op::iota: return require(node_.index.size() == 1 && node_.dtype == DType::i64, "is not one i64 expression");
      case Op::view: return verify_view();
      case Op::concat: return verify_concat();
      case Op::gather: return verify_gather();
      case Op::reduce: return verify_reduce();
      case Op::matmul: return verify_matmul();
      case Op::conv: return verify_conv();
      case Op::scan:
      case Op::sort:
      case Op::scatter:
      case Op::suppress: return verify_lines();
      case Op::measure: return verify_measure();
      default: return verify_scalar();
    }
  }

 private:
  void require(bool condition, std::string_view problem) const {
    if (!condition)
      fail_internal(fmt::format("after {}, %{} ({}) {}", culprit_, id_, traits_of(node_.op).name, problem));
  }

  const Node& operand(size_t i) const { return graph_[node_.operands[i]]; }

  void require_dtype_of(size_t i) const {
    require(operand(i).dtype == node_.dtype, "differs in dtype from an operand");
  }

  void verify_symbols(const Expr& e) const {
    for_each_symbol(e, [&](const Atom& symbol) {
      if (symbol.kind == Atom::Kind::dim) return require(symbol.id < std::ssize(graph_.dims), "uses an unknown dim");
      require(symbol.id < node_.rank() && symbol.a == node_.shape[symbol.id], "uses a variable that is not its axis");
    });
  }

  void verify_data() const {
    require(node_.data && node_.data->dtype == node_.dtype &&
                (node_.index.empty() ? Shape(node_.data->shape.begin(), node_.data->shape.end()) == node_.shape
                                     : node_.op == Op::weight && node_.index.size() == node_.data->shape.size()) &&
                node_.data->bytes.view.size() == node_.data->size() * size_of(node_.dtype),
            "differs from its data");
  }

  void verify_view() const {
    require_dtype_of(0);
    require(std::ssize(node_.index) == operand(0).rank(), "does not index each axis of its source");
    if (!node_.guards.empty() || bounds(product(node_.shape)).low < 1) return;
    for (size_t axis = 0; axis < node_.index.size(); ++axis) {
      require(!is_nonnegative(-1 - node_.index[axis]) && !is_nonnegative(node_.index[axis] - operand(0).shape[axis]),
              "reads outside its source");
    }
  }

  void verify_concat() const {
    require(node_.axes.size() == 1 && node_.axes[0] >= 0 && node_.axes[0] < node_.rank(), "has no valid axis");
    const int axis = node_.axes[0];
    Expr total;
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      require_dtype_of(i);
      Shape shape = operand(i).shape;
      require(operand(i).rank() == node_.rank(), "differs in rank from a part");
      total += std::exchange(shape[axis], node_.shape[axis]);
      require(shape == node_.shape, "differs from a part on another axis");
    }
    require(total == node_.shape[axis], "is not as long as its parts");
  }

  void verify_gather() const {
    require_dtype_of(0);
    require(std::ssize(node_.index) == operand(0).rank(), "does not index each axis of its source");
    require(node_.axes.size() + 1 == node_.operands.size(), "does not have one operand for each gathered axis");
    for (size_t i = 0; i < node_.axes.size(); ++i) {
      require(node_.axes[i] >= 0 && node_.axes[i] < operand(0).rank(), "has no valid axis");
      require(operand(i + 1).dtype == DType::i64 && operand(i + 1).shape == node_.shape, "has ill-typed positions");
    }
  }

  void verify_reduce() const {
    require_dtype_of(0);
    const Op combine = node_.combine;
    require(combine == Op::add || combine == Op::mul || combine == Op::min || combine == Op::max, "cannot combine so");
    Shape kept;
    for (int axis = 0; axis < operand(0).rank(); ++axis) {
      if (std::ranges::count(node_.axes, axis) == 0) kept.push_back(operand(0).shape[axis]);
    }
    require(std::ranges::is_sorted(node_.axes) && kept.size() + node_.axes.size() == operand(0).shape.size(),
            "has invalid axes");
    require(kept == node_.shape, "does not have the shape of the axes that it keeps");
  }

  void verify_matmul() const {
    require_dtype_of(0);
    require_dtype_of(1);
    require(node_.rank() >= 2 && operand(0).rank() == node_.rank(), "has an invalid rank");
    Shape left = node_.shape;
    Shape right = node_.shape;
    left.back() = right[right.size() - 2] = operand(0).shape.back();
    require(operand(0).shape == left && operand(1).shape == right, "has operands of the wrong shapes");
  }

  void verify_conv() const {
    require_dtype_of(0);
    require_dtype_of(1);
    require(std::ssize(node_.windows) + 2 == node_.rank() && operand(0).rank() == node_.rank() &&
                operand(1).rank() == node_.rank(),
            "has an invalid rank");
    require(operand(0).shape[0] == node_.shape[0] && operand(1).shape[0] == node_.shape[1] &&
                is_equal(operand(0).shape[1], operand(1).shape[1] * node_.groups) != Answer::no,
            "has operands of the wrong shapes");
  }

  void verify_update() const {
    require_dtype_of(0);
    require_dtype_of(1);
    require(node_.in_place && operand(0).shape == node_.shape && operand(1).rank() == node_.rank() &&
                std::ssize(node_.index) == node_.rank(),
            "does not place its part along each axis");
  }

  void verify_alias() const {
    require_dtype_of(0);
    require(node_.in_place && product(operand(0).shape) == product(node_.shape), "differs in size from its buffer");
  }

  void verify_step() const {
    require(node_.axes.size() == 1 && node_.axes[0] < std::ssize(graph_.dims) &&
                graph_.dims[node_.axes[0]].is_set_by_step && node_.index.size() + node_.operands.size() == 1,
            "does not set one dim");
  }

  void verify_measure() const {
    require_dtype_of(0);
    require(node_.dtype == DType::i64 && operand(0).rank() == 0, "does not read one i64");
    verify_step();
  }

  void verify_collective() const {
    const std::vector<int>& group = node_.axes;
    require(!group.empty() && group[0] >= 0 && group.back() < std::ssize(graph_.mesh.axes) &&
                std::ranges::adjacent_find(group, std::greater_equal()) == group.end(),
            "has no valid group");
    const int size = graph_.mesh.group_size(group);
    const bool has_peer = node_.op >= Op::broadcast;
    require(node_.index.size() == (has_peer ? 1 : 0), "has the wrong number of peers");
    for (const Expr& peer : node_.index) {
      require(!uses_any_var(peer) && bounds(peer).low >= 0 && bounds(peer).high < size, "has a peer outside its group");
    }
    const Op combine = node_.combine;
    require(combine == Op::add || combine == Op::mul || combine == Op::min || combine == Op::max, "cannot combine so");
    if (node_.operands.empty()) return;

    require_dtype_of(0);
    Shape given = operand(0).shape;
    Shape made = node_.shape;
    if (node_.op == Op::all_gather) given.insert(given.begin(), size);
    if (node_.op == Op::reduce_scatter) made.insert(made.begin(), size);
    require(given == made, "does not fit its operand");
    if (node_.op == Op::all_to_all) require(!made.empty() && made[0] == size, "does not have a part for each rank");
  }

  void verify_lines() const {
    require(node_.axes.size() == 1 && node_.axes[0] >= 0 && node_.axes[0] < node_.rank(), "has no valid axis");
    require(operand(0).shape == node_.shape, "differs in shape from its source");
    if (node_.op == Op::sort) return require(node_.dtype == DType::i64 && node_.index.size() == 1, "is ill-formed");
    require_dtype_of(0);
    if (node_.op != Op::scatter) return;
    require_dtype_of(2);
    Shape lines = node_.shape;
    lines[node_.axes[0]] = operand(2).shape.at(node_.axes[0]);
    require(operand(1).dtype == DType::i64 && operand(1).shape == lines && operand(2).shape == lines,
            "has ill-typed positions or updates");
  }

  void verify_scalar() const {
    const DType dtype = graph_[node_.operands.back()].dtype;
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      require(operand(i).shape == node_.shape, "differs in shape from an operand");
      require(operand(i).dtype == (node_.op == Op::select && i == 0 ? DType::boolean : dtype), "has mixed dtypes");
    }
    if (node_.op != Op::cast && node_.op != Op::bitcast) {
      require(node_.dtype == (traits_of(node_.op).gives_bool ? DType::boolean : dtype), "has the wrong dtype");
    }
  }

  const Graph& graph_;
  NodeId id_;
  const Node& node_;
  int listings_;  // among the inputs
  std::string_view culprit_;
};

}  // namespace

void verify_graph(const Graph& graph, std::string_view culprit) {
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) {
      if (port.node < 0 || port.node >= graph.size()) {
        fail_internal(fmt::format("after {}, {} names no node", culprit, quote(port.name)));
      }
    }
  }
  std::vector<int> listings(graph.size());
  for (const Port& input : graph.inputs) ++listings[input.node];
  for (NodeId id = 0; id < graph.size(); ++id) NodeVerifier(graph, id, listings[id], culprit).verify();
}

}  // namespace preheat
