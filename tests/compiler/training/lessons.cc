#include "lessons.h"

#include <algorithm>
#include <array>

#include "arrays.h"
#include "ir/collectives.h"
#include "ir/interpreter.h"
#include "ir/tensor.h"
#include "job_interpreter.h"

namespace preheat::training {
namespace {

using parallel::Specimen;

Array widened(const Array& values) {
  return evaluate_node({.op = Op::cast, .dtype = DType::f64, .shape = {values.shape.begin(), values.shape.end()}},
                       {&values, 1});
}

Array scalar_of(DType dtype, double value) {
  return Array::from_scalars(dtype, {}, std::array{Scalar::of(dtype, value)});
}

Array part_of(const Array& whole, const Trained& tensor, const Mesh& mesh, int rank) {
  std::vector<int64_t> shape = whole.shape;
  std::vector<Scalar> values;
  for (int64_t i = 0; i < whole.size(); ++i) values.push_back(whole.at(i));
  for (const auto& [mesh_axis, axis, run] : tensor.splits) {
    int64_t inner = 1;
    for (size_t later = axis + 1; later < shape.size(); ++later) inner *= shape[later];
    const int ranks = mesh.axes[mesh_axis].size;
    std::vector<Scalar> own;
    for (size_t i = 0; i < values.size(); ++i) {
      if (i / inner % shape[axis] / run % ranks == mesh.coordinate(rank, mesh_axis)) own.push_back(values[i]);
    }
    values = own;
    shape[axis] /= ranks;
  }
  return Array::from_scalars(whole.dtype, shape, values);
}

// The variables get their first values, and become outputs.
Graph exposed(const Graph& graph) {
  Graph result = graph.without_nodes();
  Builder builder(result);
  std::vector<NodeId> ids;
  std::map<int, NodeId> latest;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = ids[operand];
    ids.push_back(result.add(node));
    if (node.trained >= 0 && graph.trained[node.trained].initial) {
      const Trained& tensor = graph.trained[node.trained];
      std::vector<Expr> index = axis_vars(node.shape);
      for (auto split = tensor.splits.rbegin(); split != tensor.splits.rend(); ++split) {
        const Expr round = floor_div(index[split->axis], split->run) * graph.mesh.axes[split->mesh_axis].size;
        index[split->axis] =
            (round + coordinate_on(builder, split->mesh_axis)) * split->run + mod(index[split->axis], split->run);
      }
      ids.back() = builder.update(ids.back(), builder.view(builder.weight(*tensor.initial), node.shape, index));
    }
    if (const int trained = graph[graph.home_of(id)].trained; trained >= 0) latest[trained] = ids.back();
  }
  for (Port& port : result.inputs) port.node = ids[port.node];
  for (Port& port : result.outputs) port.node = ids[port.node];
  for (const auto& [trained, node] : latest) builder.output(graph.trained[trained].name, node);
  return result;
}

}  // namespace

Specimen lesson_from(const Specimen& specimen, bool moves_inputs) {
  Specimen lesson = {specimen.graph.without_nodes(), specimen.names};
  Builder builder(lesson.graph);
  const auto named = [&](NodeId weight) {
    lesson.names.initializers.push_back({"w" + std::to_string(lesson.names.initializers.size()), weight});
    return weight;
  };
  std::vector<NodeId> own;
  std::vector<NodeId> ids;
  for (Node node : specimen.graph.nodes) {
    for (NodeId& operand : node.operands) operand = ids[operand];
    const bool is_real = is_float(node.dtype);
    if (is_real) node.dtype = DType::f64;
    if (is_real && node.data) node.data = std::make_shared<const Array>(widened(*node.data));
    Tensor value(builder, own.emplace_back(lesson.graph.add(node)));
    if (is_real && node.op == Op::weight) named(value.id());
    if (is_real && node.op == Op::input && moves_inputs)
      value = value + value.sibling(named(builder.weight(scalar_of(DType::f64, 0.1)))) * sin(value * 7);
    ids.push_back(value.id());
  }
  for (Port& port : lesson.graph.inputs) port.node = own[port.node];
  for (Port& port : lesson.names.tensors) port.node = ids[port.node];
  Tensor loss = iota(builder, {}, 0, DType::f64);
  for (Port& port : lesson.graph.outputs) {
    const Tensor y(builder, port.node = ids[port.node]);
    const Tensor phase = iota(builder, y.shape(), flatten_index(axis_vars(y.shape()), y.shape()), DType::f64);
    loss = loss + sin(y.cast(DType::f64) + phase).mean(axes_between(0, y.rank()), false);
  }
  builder.output("loss", loss.id());
  lesson.names.step = builder.weight(scalar_of(DType::i64, 0));
  lesson.names.operators.resize(lesson.graph.origins.size());
  return lesson;
}

Settings plain_settings() { return {.loss = {.output = "loss"}, .trainable = {"w*"}, .optimizer = {.momentum = 0.5}}; }

parallel::Job step_of(const Specimen& lesson, parallel::Options options, const Settings& settings) {
  if (!options.pipeline.schedule) options.pipeline.schedule = parallel::Schedule::one_for_one;
  return make_step(lesson.graph, lesson.names, settings, options);
}

std::vector<Results> take_step(const parallel::Job& job, std::vector<Array> inputs) {
  inputs.push_back(scalar_of(DType::f32, 0.25));
  std::vector<Graph> stages;
  for (const parallel::Stage& stage : job.stages) stages.push_back(exposed(stage.graph));
  std::vector<Results> results;
  for (const std::vector<Array>& outputs : interpret_job(stages, inputs)) {
    const Graph& graph = stages[results.size() * stages.size() / stages[0].mesh.ranks()];
    Results& own = results.emplace_back();
    for (size_t i = 0; i < outputs.size(); ++i) own[graph.outputs[i].name] = outputs[i];
  }
  return results;
}

std::string find_step_difference(const Specimen& lesson, const parallel::Options& options,
                                 const std::vector<int64_t>& dims, const Settings& settings) {
  std::mt19937 random(1);
  const std::vector<Array> inputs = random_inputs(lesson.graph, dims, random);
  Settings alone = settings;
  alone.accumulation_steps = 1;
  alone.recomputes = false;
  const Results expected = take_step(step_of(lesson, {}, alone), inputs)[0];
  const parallel::Job job = step_of(lesson, options, settings);
  const Graph& graph = job.stages[0].graph;
  Results unseen = expected;
  int rank = 0;
  for (const Results& results : take_step(job, inputs)) {
    for (const auto& [name, actual] : results) {
      const auto tensor = std::ranges::find(graph.trained, name, &Trained::name);
      const Array wanted =
          tensor == graph.trained.end() ? expected.at(name) : part_of(expected.at(name), *tensor, graph.mesh, rank);
      const std::string difference =
          find_difference({&wanted, 1}, {&actual, 1}, wanted.dtype == DType::f64 ? 1e-10 : 1e-6);
      if (!difference.empty()) return "rank " + std::to_string(rank) + ", " + name + ": " + difference;
      unseen.erase(name);
    }
    ++rank;
  }
  return unseen.empty() ? "" : "no rank has " + unseen.begin()->first;
}

}  // namespace preheat::training
