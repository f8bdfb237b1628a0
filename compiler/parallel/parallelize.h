// Spreads one graph over the ranks of a mesh, before fusion. The rest of the compiler sees only collectives.
#pragma once

#include <string>
#include <vector>

#include "ir/names.h"
#include "parallel/schedule.h"
#include "passes/passes.h"

namespace preheat::parallel {

struct Options {
  Mesh mesh;             // without the stages
  std::string sharding;  // a plan's JSON, "auto", or nothing
  PipelineShape pipeline;
  std::vector<std::string> cuts;  // patterns of tensors
};

// One turn of a stage's schedule.
struct Slot {
  int chunk = 0;
  int micro_batch = 0;
  int64_t cost = 0;
  bool is_backward = false;
};

struct Stage {
  Graph graph;              // which all its ranks run; for a job of one rank it has no mesh
  std::vector<Slot> slots;  // none without a pipeline
};

struct Job {
  std::vector<Stage> stages;  // if there are several, they are the first axis of the graphs' mesh
  std::string strategy;       // a plan that gives these graphs again
  std::vector<std::string> warnings;
  bool keeps_order = false;  // the order of its nodes decides how many activations are alive
};

// The one graph of all the ranks and micro-batches, before it is cut.
struct Sharded {
  Graph graph;
  std::vector<Port> cuts;
  Job job;  // without its stages
};

// Splits carry through a chain of views best once it is one view, and a gather at known positions once it is a view.
Graph simplify(Graph graph);

// The two halves of parallelize(), between which a backward pass may be added.
Sharded shard(const Graph& graph, const Names& names, const Options& options, const PassObserver& observe = {});
Job finish_job(Sharded sharded, const PipelineShape& pipeline, std::vector<int> passes);

// What cannot be done as the options ask throws ErrorKind::invalid.
Job parallelize(const Graph& graph, const Names& names, const Options& options, const PassObserver& observe = {});

}  // namespace preheat::parallel
