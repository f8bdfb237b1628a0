#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "kernel/fusion.h"
#include "passes/analysis.h"

namespace preheat {
namespace {

using Order = std::vector<int>;

Order dense(int rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last(int rank) {
  Order order = dense(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

// The order of its source that makes a view dense, if there is one: attention's heads are then written straight into
// the matrix that the next product reads.
std::optional<Order> order_for_view(const Node& view, const Shape& source) {
  std::vector<std::pair<int, bool>> keys;  // the first axis of the view that it follows, and whether by remainder
  for (const Expr& e : view.index) {
    int first = 0;
    while (first < view.rank() && !uses_var(e, first)) ++first;
    keys.emplace_back(uses_any_var(e) ? first : -1, e.terms().size() > 1);
  }
  Order order = dense(static_cast<int>(source.size()));
  std::ranges::stable_sort(order, {}, [&](int axis) { return keys[axis]; });
  const bool is_dense = element_offset(source, order, view.index) == flatten_index(axis_vars(view.shape), view.shape);
  return is_dense ? std::optional(order) : std::nullopt;
}

class LayoutChooser {
 public:
  LayoutChooser(const Graph& graph, Placements& placements) : graph_(graph), placements_(placements) {}

  void run() {
    const auto make_dense = [&](NodeId id) { placements_[id].order = dense(graph_[id].rank()); };
    for (const Port& port : graph_.outputs) make_dense(port.node);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (placements_[id].storage == Storage::given || graph_[id].in_place) make_dense(id);
      if (is_collective(graph_[id].op)) make_dense(id);
      if (graph_[id].op == Op::custom || is_collective(graph_[id].op))
        std::ranges::for_each(graph_[id].operands, make_dense);
    }
    for_each_contraction([&](const Node& contraction) { request_order(contraction); });
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (placements_[id].is_stored() && placements_[id].order.empty()) placements_[id].order = natural_order(id);
    }
    for_each_contraction([&](const Node& contraction) { store_if_unreadable(contraction); });
  }

 private:
  // Convolutions first: one cannot read any order but its own.
  template <typename Visit>
  void for_each_contraction(Visit visit) {
    for (const Op op : {Op::conv, Op::matmul}) {
      for (const Placement& placement : placements_) {
        const bool runs = placement.storage == Storage::computed && placement.contraction;
        if (runs && graph_[*placement.contraction].op == op) visit(graph_[*placement.contraction]);
      }
    }
  }

  void request_order(const Node& contraction) {
    const NodeId operand = contraction.operands[0];
    const Node& view = graph_[operand];
    if (placements_[operand].is_stored()) {
      if (contraction.op == Op::conv) placements_[operand].order = channels_last(view.rank());
      return;
    }
    const Node& source = graph_[view.operands[0]];
    Placement& placement = placements_[view.operands[0]];
    if (!placement.order.empty() || placement.storage == Storage::constant) return;
    const bool from_matmul = placement.contraction && graph_[*placement.contraction].op == Op::matmul;

    // A product writes its columns together, so its innermost axis is not negotiable.
    if (contraction.op == Op::conv) {
      const bool same_axes = source.rank() == view.rank() && view.index[1] == axis_vars(view.shape)[1];
      if (same_axes && !from_matmul) placement.order = channels_last(source.rank());
    } else if (const auto order = order_for_view(view, source.shape); order && !order->empty()) {
      if (from_matmul && order->back() == source.rank() - 1) placement.order = *order;
    }
  }

  // Channels-last spreads from convolutions through whatever keeps their channel axis.
  Order natural_order(NodeId id) const {
    const Node& node = graph_[id];
    const Placement& placement = placements_[id];
    if (node.rank() < 3) return dense(node.rank());
    if (placement.contraction) {
      const Node& contraction = graph_[*placement.contraction];
      return contraction.op == Op::conv && contraction.shape == node.shape ? channels_last(node.rank())
                                                                           : dense(node.rank());
    }
    const auto largest = std::ranges::max_element(placement.reads, {}, [&](const Placement::Read& read) {
      return placements_[read.source].storage == Storage::constant ? 0 : most_elements(graph_[read.source].shape);
    });
    if (largest == placement.reads.end() || largest->index.size() < 3) return dense(node.rank());
    const Expr& innermost = largest->index[placements_[largest->source].order.back()];
    const bool follows = uses_var(innermost, 1) && !uses_var(innermost, node.rank() - 1);
    return follows ? channels_last(node.rank()) : dense(node.rank());
  }

  // A tile steps through the left operand by a fixed stride, which for a convolution must be 1.
  void store_if_unreadable(const Node& contraction) {
    const NodeId operand = contraction.operands[0];
    if (placements_[operand].is_stored()) return;
    const Node& view = graph_[operand];
    const NodeId source = view.operands[0];
    const Expr offset = element_offset(graph_[source].shape, placements_[source].order, view.index);
    const bool is_conv = contraction.op == Op::conv;
    const int depth = is_conv ? 1 : view.rank() - 1;
    const std::optional<Expr> stride = stride_in(offset, depth);
    if (stride && !uses_any_var(*stride) && (!is_conv || *stride == 1 || view.shape[depth] == 1)) return;
    placements_[operand].storage = Storage::computed;
    placements_[operand].order = is_conv ? channels_last(view.rank()) : dense(view.rank());
  }

  const Graph& graph_;
  Placements& placements_;
};

}  // namespace

void assign_layouts(const Graph& graph, Placements& placements) { LayoutChooser(graph, placements).run(); }

Expr element_offset(const Shape& shape, std::span<const int> order, std::span<const Expr> index) {
  Expr offset;
  for (const int axis : order) offset = offset * shape[axis] + index[axis];
  return offset;
}

std::string layout_name(std::span<const int> order) {
  if (std::ranges::is_sorted(order)) return "dense";
  std::string name = "axes ";
  for (const int axis : order) name += fmt::format("{},", axis);
  name.pop_back();
  return name;
}

}  // namespace preheat
