#include "parallel/parallelize.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "ir/verifier.h"
#include "parallel/dims.h"
#include "parallel/partition.h"
#include "parallel/route.h"
#include "parallel/stages.h"
#include "parallel/strategy.h"
#include "parallel/trained_layouts.h"

namespace preheat::parallel {
namespace {

constexpr const char* kStageAxisName = "stage";

// The stages come first, so that the ranks of one stage, which talk the most, are neighbours.
Mesh mesh_with_stages(const Options& options) {
  Mesh mesh = options.mesh;
  if (options.pipeline.stages == 1) {
    if (options.pipeline.chunks > 1) fail(ErrorKind::invalid, "--chunks shares parts out among stages; add --stages");
    return mesh;
  }
  if (std::ranges::count(mesh.axes, kStageAxisName, &MeshAxis::name) > 0)
    fail(ErrorKind::invalid, "--stages adds the mesh axis '{}'; give that of --mesh another name", kStageAxisName);
  mesh.axes.insert(mesh.axes.begin(), {kStageAxisName, options.pipeline.stages, true});
  return mesh;
}

void require_cuttable(const Graph& graph, const PipelineShape& pipeline) {
  const auto step = std::ranges::find_if(graph.nodes, is_host_step, &Node::op);
  if (step != graph.nodes.end()) {
    fail(ErrorKind::invalid,
         "a model with a loop, or with a size or a branch that its data decide, cannot be a pipeline, and node {} is "
         "one; use --mesh alone",
         quote(step->origins.empty() ? "" : graph.origins[step->origins[0]]));
  }
  if (int64_t{graph.size()} * pipeline.micro_batches > kMostNodes) {
    fail(ErrorKind::invalid, "with {} micro-batches the model has more than {} nodes, which is the limit; use fewer",
         pipeline.micro_batches, kMostNodes);
  }
}

void warn_of_narrowed_dims(const Graph& imported, const Graph& graph, std::vector<std::string>& warnings) {
  for (size_t id = 0; id < imported.dims.size(); ++id) {
    const Dim& dim = graph.dims[id];
    if (dim.unit == 1 || dim.range.high == imported.dims[id].range.high) continue;
    warnings.push_back(fmt::format("the dim {} is split into {} equal parts, so its largest size is {}, and not {}",
                                   quote(dim.name), dim.unit, dim.range.high, imported.dims[id].range.high));
  }
}

// Removes the dead code, and returns where the tensors that --cut names then are.
std::vector<Port> settle_cuts(Partitioned& partitioned, const std::vector<Mark>& marks) {
  Graph& graph = partitioned.graph;
  const size_t outputs = graph.outputs.size();
  for (size_t i = 0; i < marks.size(); ++i) {
    if (marks[i].layout) continue;
    const auto found = partitioned.marks.find(static_cast<int64_t>(i) + 1);
    if (found == partitioned.marks.end()) {
      fail(ErrorKind::invalid, "--cut {} is not computed while the model runs; cut at another tensor",
           quote(marks[i].name));
    }
    graph.outputs.push_back({marks[i].name, found->second});
  }
  graph = remove_dead_code(graph);
  std::vector<Port> cuts(graph.outputs.begin() + static_cast<ptrdiff_t>(outputs), graph.outputs.end());
  graph.outputs.resize(outputs);
  return cuts;
}

}  // namespace

Graph simplify(Graph graph) {
  for (const auto pass : {remove_dead_code, simplify_views, fold_constants, simplify_algebra, simplify_views,
                          merge_common_subexpressions, remove_dead_code}) {
    graph = pass(graph);
  }
  return graph;
}

Sharded shard(const Graph& imported, const Names& names, const Options& options, const PassObserver& observe) {
  const auto checked = [&](std::string_view pass, const Graph& graph) {
    if (observe) observe(pass, graph);
    verify_graph(graph, pass);
  };
  const PipelineShape& pipeline = options.pipeline;
  const Mesh mesh = mesh_with_stages(options);
  if (options.mesh.axes.empty() && !options.sharding.empty())
    fail(ErrorKind::invalid, "--sharding says how tensors lie on a mesh; add one, as in --mesh model=2");
  Plan plan = parse_plan(options.sharding, mesh);
  const std::vector<Mark> marks = find_marks(names, plan.tensors, options.cuts);
  const auto named_cuts = std::ranges::count_if(marks, [](const Mark& mark) { return !mark.layout; });
  if (named_cuts > 0 && named_cuts != pipeline.parts() - 1) {
    fail(ErrorKind::invalid, "--cut matches {} of the model's tensors, and {} parts (--stages times --chunks) need {}",
         named_cuts, pipeline.parts(), pipeline.parts() - 1);
  }

  Graph graph = simplify(insert_marks(imported, marks));
  if (pipeline.is_divided()) require_cuttable(graph, pipeline);
  Mesh with_micro_batches = mesh;
  const int micro_axis = pipeline.micro_batches > 1 ? static_cast<int>(mesh.axes.size()) : -1;
  if (micro_axis >= 0) with_micro_batches.axes.push_back({"micro_batch", pipeline.micro_batches});
  set_mesh(graph, with_micro_batches);
  make_divisible(graph, plan, marks, micro_axis);
  checked("mark", graph);

  Job job;
  warn_of_narrowed_dims(imported, graph, job.warnings);
  if (!plan.nodes) plan.nodes = choose_strategy(graph, plan, marks, micro_axis, job.warnings);
  job.strategy = to_json(plan, mesh);
  Partitioned partitioned = partition(follow_strategy(graph, plan, marks, micro_axis, job.warnings), micro_axis < 0);
  give_trained_one_layout(partitioned, micro_axis);
  std::vector<Port> cuts = settle_cuts(partitioned, marks);
  checked("partition", partitioned.graph);
  return {std::move(partitioned.graph), std::move(cuts), std::move(job)};
}

Job finish_job(Sharded sharded, const PipelineShape& pipeline, std::vector<int> passes) {
  Job job = std::move(sharded.job);
  job.stages = pipeline.is_divided() ? make_stages(sharded.graph, pipeline, std::move(passes))
                                     : std::vector<Stage>{{std::move(sharded.graph)}};
  for (Stage& stage : job.stages) {
    if (stage.graph.mesh.ranks() == 1) stage.graph.mesh = {};
    verify_graph(stage.graph, "cut-into-stages");
  }
  return job;
}

Job parallelize(const Graph& graph, const Names& names, const Options& options, const PassObserver& observe) {
  Sharded sharded = shard(graph, names, options, observe);
  const PipelineShape& pipeline = options.pipeline;
  Parts parts = pipeline.is_divided() ? cut_into_parts(sharded.graph, pipeline, sharded.cuts) : Parts();
  return finish_job(std::move(sharded), pipeline, std::move(parts));
}

}  // namespace preheat::parallel
