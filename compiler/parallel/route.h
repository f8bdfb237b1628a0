// Where each node of a pipeline is computed, and what passes from stage to stage.
#pragma once

#include <vector>

#include "parallel/cuts.h"
#include "parallel/schedule.h"

namespace preheat::parallel {

// The nodes that belong to no part: what is made on demand, views, and the tail that follows a collective over the
// micro-batches. It refuses a graph that needs the whole batch before its end.
std::vector<bool> find_floating(const Graph& graph, const PipelineShape& shape);

// Without `cuts`, the parts are of even cost.
Parts cut_into_parts(const Graph& graph, const PipelineShape& shape, const std::vector<Port>& cuts);

// The last mesh axis and the last dim, where there are several.
class MicroBatches {
 public:
  MicroBatches(const Graph& graph, const PipelineShape& shape);

  bool joins_micro_batches(const Node& node) const { return is_collective(node.op) && has_their_axis(node); }
  // It is a term of a gradient, to which each adds.
  bool sums_micro_batches(const Node& node) const { return node.trained >= 0 && has_their_axis(node); }
  bool is_micro_batch(const Atom& symbol) const;
  bool uses_micro_batch(const Node& node) const;

  const Graph& graph;
  const PipelineShape& shape;
  std::vector<bool> varies;  // from one to the next

 private:
  bool has_their_axis(const Node& node) const;
};

// What all the stages agree on.
class Route : public MicroBatches {
 public:
  Route(const Graph& graph, const PipelineShape& shape, Parts passes);

  Parts passes;
  Parts last_passes;                       // after which each node can be made
  std::vector<std::vector<NodeId>> nodes;  // of each pass
  std::vector<std::vector<NodeId>> sent;   // from each pass to the next

 private:
  void find_transfers();
};

}  // namespace preheat::parallel
