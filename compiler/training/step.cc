// The forward pass is partitioned and cut first, and then differentiated: each backward node then lies as its forward
// node does, with no search of its own.
#include "training/step.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "autodiff/backward.h"
#include "base/error.h"
#include "ir/builder.h"
#include "ir/verifier.h"
#include "parallel/route.h"
#include "training/batch_norm.h"
#include "training/loss.h"
#include "training/trainable.h"
#include "training/update.h"

namespace preheat::training {
namespace {

using parallel::kFloats;
using parallel::Parts;
using parallel::PipelineShape;

// With n products in the root of n segments, what is kept between them and what one needs are both the root of n.
Parts find_segments(const Graph& graph, const PipelineShape& shape, const Parts& parts) {
  const std::vector<bool> floats = parallel::find_floating(graph, shape);
  const auto products = static_cast<double>(std::ranges::count_if(graph.nodes, is_contraction, &Node::op));
  const int count =
      std::clamp(static_cast<int>(std::ceil(std::sqrt(products))), 1, parallel::most_parts(graph, floats));
  Parts segments = parallel::cut_by_cost(graph, floats, count);
  for (NodeId id = 0; id < std::ssize(parts); ++id) {
    if (segments[id] != kFloats) segments[id] += parts[id] * count;
  }
  return segments;
}

parallel::Job differentiate(parallel::Sharded sharded, int loss, const Names& names, const Settings& settings,
                            const PipelineShape& shape, const PassObserver& observe) {
  Graph& graph = sharded.graph;
  const int micro_axis = shape.micro_batches > 1 ? static_cast<int>(graph.mesh.axes.size()) - 1 : -1;
  if (micro_axis >= 0) normalise_by_micro_batch(sharded);
  Parts passes = shape.is_divided() ? parallel::cut_into_parts(graph, shape, sharded.cuts) : Parts();
  const NodeId first = graph.size();
  const Parts parts = autodiff::add_backward_pass(
      graph, graph.outputs[loss].node,
      {names.operators, passes, settings.recomputes ? find_segments(graph, shape, passes) : Parts(), micro_axis});
  if (observe) observe("differentiate", graph);
  verify_graph(graph, "differentiate");
  if (shape.is_divided()) {
    const std::vector<bool> floats = parallel::find_floating(graph, shape);
    for (NodeId id = first; id < graph.size(); ++id)
      passes.push_back(floats[id] ? kFloats : shape.backward_pass_of(parts[id - first]));
  }
  return parallel::finish_job(std::move(sharded), shape, std::move(passes));
}

}  // namespace

parallel::Job make_step(Graph graph, const Names& names, const Settings& settings, parallel::Options options,
                        const PassObserver& observe) {
  if (!graph.states.empty()) fail(ErrorKind::invalid, "a training step keeps no --state; leave one of the flags out");
  PipelineShape& shape = options.pipeline;
  shape.micro_batches *= settings.accumulation_steps;
  if (shape.micro_batches < shape.stages) {
    fail(ErrorKind::invalid, "a training pipeline needs a micro-batch for each stage; add --micro-batches {} or more",
         shape.stages);
  }
  const int loss = add_loss(graph, settings.loss);
  require_unused(graph.inputs, kLearningRate, "input");
  Builder(graph).input(std::string(kLearningRate), DType::f32, {});
  std::vector<std::string> warnings;
  mark_trained(graph, names, settings, graph.outputs[loss].node, warnings);

  parallel::Job job;
  try {
    const bool is_plain = options.mesh.axes.empty() && options.sharding.empty() && !shape.is_divided();
    job = differentiate(is_plain && options.cuts.empty() ? parallel::Sharded{parallel::simplify(std::move(graph))}
                                                         : parallel::shard(graph, names, options, observe),
                        loss, names, settings, shape, observe);
  } catch (const Error& error) {
    if (settings.accumulation_steps == 1 || std::strstr(error.what(), "micro-batches") == nullptr) throw;
    fail(error.kind(), "{} (each of the {} accumulation_steps is a micro-batch)", error.what(),
         settings.accumulation_steps);
  }
  add_updates(job.stages, settings);
  job.warnings.insert(job.warnings.begin(), warnings.begin(), warnings.end());
  job.keeps_order = settings.recomputes || shape.is_divided();
  return job;
}

}  // namespace preheat::training
