#include "onnx/elements.h"

#include <algorithm>
#include <map>
#include <set>

namespace preheat::importer {
namespace {

// Past this many steps, elements are read from the tensors that hold them.
constexpr int kMostSteps = 1024;
constexpr int64_t kMostUnrolled = 8;

class Tracer {
 public:
  explicit Tracer(Builder& builder) : builder_(builder) {}

  NodeId element(NodeId id, const std::vector<Expr>& at) {
    if (const auto found = traced_.find({id, at}); found != traced_.end()) return found->second;
    const std::optional<NodeId> traced = --steps_ < 0 ? std::nullopt : trace(id, at);
    return traced_[{id, at}] = traced ? *traced : builder_.view(id, {}, at);
  }

 private:
  std::optional<NodeId> trace(NodeId id, std::vector<Expr> at) {
    const Node node = builder_[id];
    if (is_scalar_op(node.op)) {
      Node one{.op = node.op, .dtype = node.dtype};
      for (const NodeId operand : node.operands) one.operands.push_back(element(operand, at));
      return builder_.add(std::move(one));
    }
    std::vector<Expr> index = substitute_all(node.index, at);
    switch (node.op) {
      case Op::splat: return builder_.splat(node.dtype, {}, node.value);
      case Op::iota: return builder_.iota({}, index[0]);
      case Op::view:
        if (!std::ranges::all_of(substitute_all(node.guards, at), is_nonnegative)) return std::nullopt;
        return element(node.operands[0], index);
      case Op::concat:
        for (const NodeId part : node.operands) {
          Expr& along = at[node.axes[0]];
          const Expr size = builder_[part].shape[node.axes[0]];
          const Answer is_past = is_at_most(size, along);
          if (is_past == Answer::unknown) break;
          if (is_past == Answer::no) return element(part, at);
          along = along - size;
        }
        return std::nullopt;
      case Op::reduce: return unroll(node, std::move(at));
      default: return std::nullopt;
    }
  }

  // The least of a height and a width has tighter bounds than the least of a tensor that holds both. A sum stays whole,
  // so that it looks like the same sum in NonZero.
  std::optional<NodeId> unroll(const Node& node, std::vector<Expr> at) {
    if (node.axes.size() != 1 || node.combine == Op::add) return std::nullopt;
    const int axis = node.axes[0];
    const int64_t count = builder_[node.operands[0]].shape[axis].as_constant().value_or(0);
    if (count < 1 || count > kMostUnrolled) return std::nullopt;
    at.insert(at.begin() + axis, 0);
    NodeId total = element(node.operands[0], at);
    for (int64_t i = 1; i < count; ++i) {
      at[axis] = i;
      const NodeId next = element(node.operands[0], at);
      total = builder_.add({.op = node.combine, .dtype = node.dtype, .operands = {total, next}});
    }
    return total;
  }

  Builder& builder_;
  std::map<std::pair<NodeId, std::vector<Expr>>, NodeId> traced_;
  int steps_ = kMostSteps;
};

bool is_same_step(const Node& a, const Node& b) {
  const bool is_pure = a.op == Op::splat || a.op == Op::iota || a.op == Op::view || a.op == Op::concat ||
                       a.op == Op::gather || a.op == Op::reduce || is_line_op(a.op) || is_scalar_op(a.op);
  return is_pure && a.op == b.op && a.dtype == b.dtype && a.shape == b.shape && a.index == b.index &&
         a.guards == b.guards && a.value == b.value && a.axes == b.axes && a.combine == b.combine &&
         a.condition == b.condition && a.operands.size() == b.operands.size();
}

}  // namespace

std::vector<Tensor> separate_elements(Tensor x) {
  std::vector<Tensor> elements;
  const Shape shape = x.shape();
  for (int64_t position = 0; position < product(shape).constant_term(); ++position) {
    elements.push_back(x.sibling(Tracer(x.builder()).element(x.id(), split_index(position, shape))));
  }
  return elements;
}

bool is_computed_alike(Tensor a, Tensor b) {
  const Builder& builder = a.builder();
  std::set<std::pair<NodeId, NodeId>> seen;
  for (std::vector<std::pair<NodeId, NodeId>> open = {{a.id(), b.id()}}; !open.empty();) {
    const auto [left, right] = open.back();
    open.pop_back();
    if (left == right || !seen.emplace(left, right).second) continue;
    if (!is_same_step(builder[left], builder[right])) return false;
    for (size_t i = 0; i < builder[left].operands.size(); ++i) {
      open.emplace_back(builder[left].operands[i], builder[right].operands[i]);
    }
  }
  return true;
}

Expr measure_once(Tensor count, int64_t most) {
  Builder& builder = count.builder();
  const Graph& graph = builder.graph();
  for (const Node& node : graph.nodes) {
    if (node.op != Op::measure || graph.dims[node.axes[0]].range.high != most) continue;
    if (is_computed_alike(count.sibling(node.operands[0]), count)) return Expr::dim(node.axes[0], {0, most});
  }
  return builder.measure(count.id(), most);
}

}  // namespace preheat::importer
