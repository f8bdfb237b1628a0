#include "autodiff/backward.h"

#include <algorithm>
#include <map>

#include "autodiff/paths.h"
#include "autodiff/rules.h"
#include "autodiff/saved_values.h"
#include "autodiff/softmax.h"
#include "ir/collectives.h"

namespace preheat::autodiff {
namespace {

// So that they share no bucket with those of the forward pass.
constexpr int64_t kBackwardTag = 1;

using MeshAxes = uint32_t;  // a bit for each

MeshAxes bits_of(const Group& group) {
  MeshAxes axes = 0;
  for (const int axis : group) axes |= 1U << axis;
  return axes;
}

Group group_of(MeshAxes axes) {
  Group group;
  for (int axis = 0; axes >> axis != 0; ++axis) {
    if ((axes >> axis & 1) != 0) group.push_back(axis);
  }
  return group;
}

// The mesh axes along which each value may differ from rank to rank, for the nodes that `differs` lacks.
void find_differences(const Graph& graph, std::vector<MeshAxes>& differs) {
  for (auto id = static_cast<NodeId>(differs.size()); id < graph.size(); ++id) {
    const Node& node = graph[id];
    differs.push_back(0);
    const auto note = [&](const Atom& symbol) {
      if (symbol.kind == Atom::Kind::dim && graph.dims[symbol.id].mesh_axis >= 0)
        differs[id] |= 1U << graph.dims[symbol.id].mesh_axis;
    };
    for (const Expr& e : node.index) for_each_symbol(e, note);
    for (const Expr& e : node.guards) for_each_symbol(e, note);
    for (const NodeId operand : node.operands) differs[id] |= differs[operand];
    if (node.op == Op::all_reduce || node.op == Op::all_gather) differs[id] &= ~bits_of(node.axes);
    if (node.op == Op::reduce_scatter || node.op == Op::all_to_all) differs[id] |= bits_of(node.axes);
  }
}

// The mesh axis of a view that makes a partial sum of a whole value, by giving it to the first rank alone.
MeshAxes masked_axis(const Graph& graph, const Node& view) {
  if (view.op != Op::view || view.guards.size() != 1 || view.shape != graph[view.operands[0]].shape ||
      view.index != axis_vars(view.shape))
    return 0;
  const Expr coordinate = -view.guards[0];
  const Atom* dim = coordinate.as_atom();
  return dim != nullptr && dim->kind == Atom::Kind::dim && graph.dims[dim->id].mesh_axis >= 0
             ? 1U << graph.dims[dim->id].mesh_axis
             : 0;
}

std::vector<bool> find_activations(const Graph& graph) {
  std::vector<bool> has_input(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    has_input[id] = graph[id].op == Op::input ||
                    std::ranges::any_of(graph[id].operands, [&](NodeId operand) -> bool { return has_input[operand]; });
  }
  return has_input;
}

void apply_rule(Pullback& pull) {
  if (const auto softmax = match_softmax(pull.builder().graph(), pull.id)) return pull_back_softmax(pull, *softmax);
  if (is_scalar_op(pull.node.op)) return pull_back_scalar(pull);
  if (is_collective(pull.node.op)) return pull_back_collective(pull);
  switch (pull.node.op) {
    case Op::view: return pull_back_view(pull);
    case Op::concat: return pull_back_concat(pull);
    case Op::gather: return pull_back_gather(pull);
    case Op::reduce: return pull_back_reduce(pull);
    case Op::matmul: return pull_back_matmul(pull);
    case Op::conv: return pull_back_conv(pull);
    case Op::scan: return pull_back_scan(pull);
    case Op::scatter: return pull_back_scatter(pull);
    case Op::copy: return pull.give(0, pull.gradient);
    default: pull.refuse();
  }
}

class Backward {
 public:
  Backward(Graph& graph, const Options& options)
      : graph_(graph),
        options_(options),
        active_(find_active(graph)),
        is_activation_(find_activations(graph)),
        saved_(builder_, options.parts, options.segments) {}

  std::vector<int> run(NodeId loss) && {
    const NodeId first = graph_.size();
    find_differences(graph_, differs_);
    std::vector<int> parts;
    builder_.set_origins(graph_[loss].origins);
    add_term(loss, 0, {builder_, builder_.like(loss, 1)});
    for (int part = std::max(std::ranges::max(options_.parts), 0); part >= 0; --part) {
      for (auto next = terms_.end(); next != terms_.begin();) {
        const NodeId id = std::prev(next)->first;
        if (options_.parts[id] == part || options_.parts[id] < 0) visit(id, terms_.extract(id).mapped());
        next = terms_.lower_bound(id);
      }
      parts.resize(graph_.size() - first, part);
    }
    for (Node& node : std::span(graph_.nodes).subspan(first)) {
      if (is_collective(node.op)) node.tag = kBackwardTag;
    }
    return parts;
  }

 private:
  // A gradient so far, by the mesh axes over which each term is still to be summed.
  using Terms = std::map<MeshAxes, NodeId>;

  class Visit final : public Pullback {
   public:
    Visit(Backward& owner, NodeId id, MeshAxes unsummed, NodeId gradient)
        : Pullback(id, {owner.builder_, gradient}, owner.options_.operators), owner_(owner), unsummed_(unsummed) {}

    Tensor recall(NodeId value) override { return gradient.sibling(owner_.saved_.recall(value)); }
    bool needs_gradient(NodeId value) const override { return owner_.active_[value]; }

    // Where ranks have done different work with one value, its gradient is the sum of theirs.
    void give_to(NodeId value, Tensor term) override {
      const MeshAxes works_apart = owner_.differs_[id] | (is_collective(node.op) ? bits_of(node.axes) : 0);
      Builder& builder = owner_.builder_;
      builder.set_condition(builder[value].condition);
      if (builder.condition() != node.condition)
        term = term.view(term.shape(), axis_vars(term.shape()), {node.condition - 1});
      owner_.add_term(value, unsummed_ | (works_apart & ~owner_.differs_[value]), term);
      builder.set_condition(node.condition);
    }

   private:
    Backward& owner_;
    MeshAxes unsummed_;
  };

  void add_to(Terms& terms, MeshAxes unsummed, NodeId term) {
    const auto [found, is_new] = terms.try_emplace(unsummed, term);
    if (!is_new) found->second = builder_.scalar(Op::add, {found->second, term});
  }

  void add_term(NodeId id, MeshAxes unsummed, Tensor term) {
    const int trained = graph_[id].trained;
    if (trained < 0) return add_to(terms_[id], unsummed, term.id());
    Node& stored = graph_.nodes[builder_.copy(term.id())];
    stored.trained = trained;
    stored.axes = group_of(unsummed);
  }

  // An activation's sums are made as late as views allow, when the terms of all its users have met. A weight's wait for
  // the end of the step.
  Terms summed(NodeId id, const Terms& terms) {
    const Node node = graph_[id];
    const bool is_due = is_collective(node.op) || (is_activation_[id] && node.op != Op::view);
    const MeshAxes waiting = !is_due ? ~0U : options_.micro_axis < 0 ? 0 : 1U << options_.micro_axis;
    Terms result;
    for (const auto& [unsummed, term] : terms) {
      const Group group = group_of(unsummed & ~waiting);
      if (node.op == Op::all_gather && group == node.axes) {
        const Tensor own(builder_, reduce_scatter(builder_, Op::add, term, 0, group));
        Visit(*this, id, unsummed & waiting, term).give(0, own.reshape(builder_.shape(node.operands[0])));
      } else {
        add_to(result, unsummed & waiting, all_reduce(builder_, Op::add, term, group));
      }
    }
    return result;
  }

  void visit(NodeId id, const Terms& terms) {
    builder_.set_origins(graph_[id].origins);
    builder_.set_condition(graph_[id].condition);
    for (const auto& [unsummed, gradient] : summed(id, terms)) {
      find_differences(graph_, differs_);
      const MeshAxes masked = masked_axis(graph_, graph_[id]);
      // Every rank has what the first would contribute, so a residual that joins a partial sum costs no AllReduce.
      if (masked != 0 && (masked & (unsummed | differs_[gradient] | differs_[graph_[id].operands[0]])) == 0) {
        add_term(graph_[id].operands[0], unsummed, {builder_, gradient});
        continue;
      }
      Visit pull(*this, id, unsummed, gradient);
      apply_rule(pull);
    }
  }

  Graph& graph_;
  Builder builder_{graph_};
  const Options& options_;
  const std::vector<bool> active_;
  const std::vector<bool> is_activation_;
  std::vector<MeshAxes> differs_;
  SavedValues saved_;
  std::map<NodeId, Terms> terms_;
};

}  // namespace

std::vector<int> add_backward_pass(Graph& graph, NodeId loss, Options options) {
  options.parts.resize(graph.size(), 0);
  options.segments.resize(graph.size(), -1);
  return Backward(graph, options).run(loss);
}

}  // namespace preheat::autodiff
