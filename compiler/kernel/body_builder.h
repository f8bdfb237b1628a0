#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "kernel/fusion.h"
#include "kernel/kernel.h"

namespace preheat {

// Turns elements of graph nodes into a kernel's steps, down to the stored values that they come from. A step that
// does not depend on the open sweep goes ahead of it, and so runs once.
class BodyBuilder {
 public:
  using Index = std::vector<Expr>;

  BodyBuilder(const Graph& graph, const Placements& placements, NodeId root, Kernel& kernel);

  Loop new_loop(const Expr& extent) { return {next_var_++, extent}; }
  // Computes and stores the root's element at `index`, for each point of `loops`.
  void store_root(const Index& index, std::vector<Loop> loops);
  // An element of a contraction's operand, through a parameter of its own.
  Access operand_access(NodeId operand, const Index& index);

 private:
  using Guards = std::vector<Expr>;

  int element(NodeId id, const Index& index, const Guards& guards);
  int compute_element(NodeId id, const Index& index, const Guards& guards);
  int load(NodeId id, const Index& index, const Guards& guards);
  int view_element(const Node& view, const Index& index, const Guards& guards);
  int concat_element(const Node& concat, const Index& index, const Guards& guards);
  int gather_element(const Node& gather, const Index& index, const Guards& guards);
  int reduce_element(const Node& reduce, Index index);

  int add_parameter(NodeId id, const std::vector<int>& order);
  int parameter_for(NodeId id, const std::vector<int>& order);
  void note_origins(const Node& node);

  int emit(Step step);
  int constant(DType dtype, Scalar value);
  int index_value(const Expr& value);
  int compute(Op op, DType dtype, std::vector<int> args);
  int select_where(const Guards& guards, int inside, int outside);
  // Ends the open sweep with `last`.
  int close_sweep(Step last);

  const Graph& graph_;
  const Placements& placements_;
  NodeId root_;
  Kernel& kernel_;
  int next_var_ = 0;
  std::vector<Sweep> open_;  // a reduction inside a sweep is finished first
  std::map<std::tuple<NodeId, Index, Guards>, int> elements_;
  std::map<std::pair<NodeId, std::vector<int>>, int> parameters_;
};

}  // namespace preheat
