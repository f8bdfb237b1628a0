#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace preheat {

// Appends nodes to a graph. Operands that do not fit throw ErrorKind::invalid; a requirement on the dims that is
// neither proved nor refuted becomes a check at call time. Axes are never negative here.
//
// A reference from operator[] lasts only until the next node is added.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  Graph& graph() const { return graph_; }
  const Node& operator[](NodeId id) const { return graph_[id]; }
  Shape shape(NodeId id) const { return graph_[id].shape; }
  DType dtype(NodeId id) const { return graph_[id].dtype; }
  int rank(NodeId id) const { return graph_[id].rank(); }

  // The origins of the nodes added from now on.
  void set_origins(std::vector<int> origins) { origins_ = std::move(origins); }
  NodeId add(Node node);

  // For a lowering that is tried and may be taken back.
  struct Mark {
    size_t nodes = 0;
    size_t dims = 0;
    size_t checks = 0;
    std::vector<int> origins;
    Expr condition;
  };
  Mark mark() const { return {graph_.nodes.size(), graph_.dims.size(), graph_.checks.size(), origins_, condition_}; }
  void rewind(const Mark& mark);

  // Of the nodes and requirements added from now on; see Node::condition.
  const Expr& condition() const { return condition_; }
  void set_condition(Expr condition) { condition_ = std::move(condition); }

  // `what` completes "... must be equal" or "... must be at most", for example "the inner sizes of a matmul".
  void require_equal(const Expr& a, const Expr& b, std::string_view what);
  void require_at_most(const Expr& a, const Expr& b, std::string_view what);

  // A range of one size gives a constant and declares nothing.
  Expr dim(std::string name, Interval range);
  // A dim that takes the value of `count`, an i64 of rank 0, while the model runs. That value lies in 0..`most`.
  Expr measure(NodeId count, int64_t most);
  // Opens a loop of at most `most` trips, and gives the number of the trip. Its nodes need `enters` as their condition.
  Expr loop(const Expr& enters, int64_t most);
  // Closes it, and gives the number of trips made.
  Expr repeat(const Expr& again, int64_t most);
  NodeId input(std::string name, DType dtype, Shape shape);
  void output(std::string name, NodeId node);

  NodeId weight(Array values);
  NodeId table(Array values);
  NodeId splat(DType dtype, Shape shape, Scalar value);
  // A splat with the dtype and shape of `node`.
  NodeId like(NodeId node, double value);
  // i64 elements; `value` is over axis_vars(shape) and the dims.
  NodeId iota(Shape shape, Expr value);

  NodeId copy(NodeId x);
  NodeId variable(DType dtype, Shape shape);
  // Without `start`, the part goes at position 0 of each axis.
  NodeId update(NodeId whole, NodeId part, std::vector<Expr> start = {});
  // The leading `shape` of x.
  NodeId corner(NodeId x, const Shape& shape) { return view(x, shape, axis_vars(shape)); }

  // Scalar primitives other than the casts. Operands broadcast as in NumPy.
  NodeId scalar(Op op, std::vector<NodeId> operands);
  NodeId cast(NodeId x, DType dtype);
  NodeId bitcast(NodeId x, DType dtype);

  // `index` and `guards` are over axis_vars(shape).
  NodeId view(NodeId x, Shape shape, std::vector<Expr> index, std::vector<Expr> guards = {}, Scalar fill = {});
  NodeId reshape(NodeId x, Shape shape);
  // Axis i of the result is axis order[i] of x.
  NodeId transpose(NodeId x, std::span<const int> order);
  // An axis of x that is not the constant 1 must equal the target's.
  NodeId broadcast(NodeId x, Shape shape);
  Shape broadcast_shape(const Shape& a, const Shape& b);
  NodeId slice(NodeId x, int axis, const Expr& start, const Expr& count, int64_t step = 1);
  // Negative amounts crop.
  NodeId pad(NodeId x, std::span<const Expr> before, std::span<const Expr> after, Scalar fill = {});
  // [N, C, space...] to [N, C, positions..., taps...].
  NodeId windows(NodeId x, const Shape& positions, const Shape& taps, std::span<const Window> windows, Scalar fill);

  NodeId concat(std::vector<NodeId> parts, int axis);
  // `positions` holds one tensor for each of `axes`, all of one shape, which is the result's. `index` has an entry
  // for every axis of `data`; those of `axes` are ignored.
  NodeId gather(NodeId data, std::vector<int> axes, std::vector<NodeId> positions, std::vector<Expr> index);
  NodeId reduce(Op combine, NodeId x, std::vector<int> axes, bool keep_axes = false);
  NodeId scan(Op combine, NodeId x, int axis);
  // The positions along `axis` of its first `count` elements in order, `first` being Op::min or Op::max.
  NodeId sort(Op first, NodeId x, int axis, const Expr& count);
  NodeId scatter(Op combine, NodeId data, NodeId positions, NodeId updates, int axis);
  // Both of rank 2 or more; batch axes broadcast.
  NodeId matmul(NodeId a, NodeId b);
  NodeId conv(NodeId x, NodeId filters, const Shape& positions, std::vector<Window> windows, int64_t groups);

 private:
  void add_check(const Expr& required, const std::string& message);
  Expr add_step(Node node, std::string_view noun, int64_t most);

  Graph& graph_;
  std::vector<int> origins_;
  Expr condition_ = 1;
  std::set<Expr> checked_;  // the values of the graph's first checks_seen_ checks
  size_t checks_seen_ = 0;
};

}  // namespace preheat
