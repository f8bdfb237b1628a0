#include "parallel/strategy.h"

#include <algorithm>

#include "base/error.h"
#include "base/suggest.h"
#include "parallel/blocks.h"
#include "parallel/dims.h"

namespace preheat::parallel {
namespace {

// The batch is the first axis of the first input that has one, states aside.
const Port* find_batch_input(const Graph& graph) {
  const auto found = std::ranges::find_if(
      graph.inputs, [&](const Port& input) { return graph[input.node].rank() > 0 && !graph.is_state(input.node); });
  return found == graph.inputs.end() ? nullptr : &*found;
}

// The mesh axes that split the batch, outermost first. Those with which the plan splits it come before its own.
struct BatchSplit {
  std::vector<int> planned;
  std::vector<int> own;
};

BatchSplit find_batch_split(const Graph& graph, const Plan& plan, const std::vector<Mark>& marks, int micro_axis) {
  BatchSplit split;
  std::ranges::copy_if(plan.batch, std::back_inserter(split.own),
                       [&](int axis) { return graph.mesh.axes[axis].size > 1; });
  if (micro_axis >= 0) split.own.push_back(micro_axis);
  const Port* input = find_batch_input(graph);
  if (input == nullptr) return split;
  std::set<int> planned;
  for (const Node& node : graph.nodes) {
    if (!is_mark(node) || !marks[node.tag - 1].layout || node.rank() == 0) continue;
    const WrittenLayout& layout = *marks[node.tag - 1].layout;
    if (node.shape[0] != graph[input->node].shape[0] || layout.axes.empty() || graph[node.operands[0]].data) continue;
    for (const Factor& factor : layout.axes[0]) {
      if (factor.mesh_axis >= 0 && !plan.batch.contains(factor.mesh_axis)) planned.insert(factor.mesh_axis);
    }
  }
  split.planned = {planned.begin(), planned.end()};
  return split;
}

std::string flag_for(const Mesh& mesh, int axis, int micro_axis) {
  const MeshAxis& own = mesh.axes[axis];
  return axis == micro_axis ? fmt::format("--micro-batches {}", own.size) : fmt::format("{}={}", own.name, own.size);
}

// By name. A node of the model may be several, which are counted from the second.
std::map<std::string, NodeId> find_strategy_nodes(const Propagation& propagation) {
  const Graph& graph = propagation.graph();
  std::map<std::string, NodeId> nodes;
  std::map<std::string, int> counts;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (propagation.roles()[id] != Role::computed || (!is_contraction(node.op) && node.op != Op::gather)) continue;
    const std::string name = node.origins.empty() ? "" : printable(graph.origins[node.origins[0]]);
    const int count = ++counts[name];
    nodes.try_emplace(count == 1 ? name : fmt::format("{}#{}", name, count), id);
  }
  return nodes;
}

void seed_marks(Propagation& propagation, const Plan& plan, const std::vector<Mark>& marks, int micro_axis) {
  const Graph& graph = propagation.graph();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!is_mark(node) || !marks[node.tag - 1].layout) continue;
    const Mark& mark = marks[node.tag - 1];
    if (!mark.layout->partial.empty() && node.dtype == DType::boolean)
      fail(ErrorKind::invalid, "--sharding: {} is bool, so it cannot be a partial sum", quote(mark.name));
    const Layout layout = resolve(*mark.layout, graph, node.shape, node.rank(), quote(mark.name));
    for (int axis = 0; axis < std::ssize(layout); ++axis) {
      const bool stays_open = layout[axis].is_whole() && (plan.batch.contains(axis) || axis == micro_axis);
      if (!stays_open) propagation.decide(id, axis, layout[axis]);
    }
  }
}

void seed_nodes(Propagation& propagation, const WrittenLayouts& layouts, int micro_axis) {
  const Graph& graph = propagation.graph();
  const std::map<std::string, NodeId> nodes = find_strategy_nodes(propagation);
  for (const auto& [name, written] : layouts) {
    if (!nodes.contains(name)) {
      std::vector<std::string> known;
      for (const auto& [other, id] : nodes) known.push_back(other);
      fail(ErrorKind::invalid,
           "--sharding: in 'nodes', {} matches nothing{}; those are the products, convolutions and gathers that an "
           "export for this model lists",
           quote(name), did_you_mean(name, known));
    }
    const NodeId id = nodes.at(name);
    const Layout work =
        resolve(written, graph, work_shape(graph, graph[id]), graph[id].rank(), "the node " + quote(name));
    for (int axis = 0; axis < std::ssize(work); ++axis) {
      if (axis == micro_axis || propagation.decide(id, axis, work[axis])) continue;
      fail(ErrorKind::invalid,
           "--sharding: the work of the node {} cannot be split so over {}; split another of its axes", quote(name),
           quote(graph.mesh.axes[axis].name));
    }
  }
}

// An input has the batch along its first axis if that is as long, and along any axis that is the batch's dim.
void seed_batch(Propagation& propagation, const BatchSplit& split) {
  const Graph& graph = propagation.graph();
  if (split.own.empty()) return;
  const Expr batch = graph[find_batch_input(graph)->node].shape[0];
  Expr run = floor_div(batch, graph.mesh.group_size(split.planned));
  for (const int mesh_axis : split.own) {
    run = floor_div(run, graph.mesh.axes[mesh_axis].size);
    for (const Port& input : graph.inputs) {
      const Shape& shape = graph[input.node].shape;
      const auto axis = static_cast<int>(std::ranges::find(shape, batch) - shape.begin());
      if (axis < std::ssize(shape) && (axis == 0 || !batch.is_constant()))
        propagation.decide(input.node, mesh_axis, Share::split(axis, run));
    }
  }
}

bool is_split(const Propagation& propagation, NodeId id, int mesh_axis) {
  return propagation.work_of(id, mesh_axis).is_split();
}

void choose_blocks(Propagation& propagation, int axis, const Plan& plan, std::vector<std::string>& warnings) {
  const Graph& graph = propagation.graph();
  const std::string flag = flag_for(graph.mesh, axis, -1);
  if (split_blocks(propagation, axis) == 0 && plan.tensors.empty()) {
    fail(ErrorKind::invalid,
         "--sharding auto found no attention or MLP block that {} divides: it must divide a block's heads, or its "
         "hidden units; change the mesh, or write a plan",
         flag);
  }
  // A product of two activations that stays whole is attention that could not be split.
  for (const auto& [name, id] : find_strategy_nodes(propagation)) {
    if (graph[id].op != Op::matmul || is_layer(propagation, id) || is_split(propagation, id, axis)) continue;
    warnings.push_back(fmt::format(
        "--sharding auto: every rank computes all of '{}'; to split attention, {} must divide its heads", name, flag));
    return;
  }
}

void warn_of_idle_axes(const Propagation& propagation, int micro_axis, std::vector<std::string>& warnings) {
  const Graph& graph = propagation.graph();
  for (int axis = 0; axis < std::ssize(graph.mesh.axes); ++axis) {
    if (graph.mesh.axes[axis].size == 1 || graph.mesh.axes[axis].is_stages) continue;
    bool has_products = false;
    bool splits_one = false;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!is_contraction(graph[id].op) || propagation.roles()[id] == Role::constant) continue;
      has_products = true;
      splits_one = splits_one || is_split(propagation, id, axis);
    }
    if (!has_products || splits_one) continue;
    warnings.push_back(fmt::format(
        "{} splits none of the model's products, so it saves no time; what is in a loop or a branch is never split",
        flag_for(graph.mesh, axis, micro_axis)));
  }
}

}  // namespace

void make_divisible(Graph& graph, const Plan& plan, const std::vector<Mark>& marks, int micro_axis) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_mark(graph[id])) continue;
    const Mark& mark = marks[graph[id].tag - 1];
    if (!mark.layout || std::ssize(mark.layout->axes) != graph[id].rank()) continue;  // resolve() says what is wrong
    for (int axis = 0; axis < graph[id].rank(); ++axis) {
      make_multiple(graph, graph[id].shape[axis], parts_of(mark.layout->axes[axis]),
                    fmt::format("--sharding splits axis {} of {}", axis, quote(mark.name)));
    }
  }
  const BatchSplit split = find_batch_split(graph, plan, marks, micro_axis);
  if (split.own.empty()) return;
  std::string flags;
  for (const std::vector<int>* axes : {&split.planned, &split.own}) {
    for (const int axis : *axes) flags += (flags.empty() ? "" : " and ") + flag_for(graph.mesh, axis, micro_axis);
  }
  const Port* input = find_batch_input(graph);
  if (input == nullptr)
    fail(ErrorKind::invalid,
         "the batch is split by {}, and no input has an axis to be one; give a plan with --sharding", flags);
  const Expr batch = graph[input->node].shape[0];
  const int parts = graph.mesh.group_size(split.planned) * graph.mesh.group_size(split.own);
  const std::string cause = fmt::format("the batch, axis 0 of input {}, is split by {}", quote(input->name), flags);
  if (batch != 0 && make_multiple(graph, batch, parts, cause)) return;
  fail(ErrorKind::invalid, "{}, and {} does not divide its size, {}; make the batch a multiple of {}{}", cause, parts,
       describe_size(graph, batch), parts, plan.batch.empty() ? "" : ", or split something else with --sharding");
}

WrittenLayouts choose_strategy(const Graph& graph, const Plan& plan, const std::vector<Mark>& marks, int micro_axis,
                               std::vector<std::string>& warnings) {
  Propagation propagation(graph);
  seed_marks(propagation, plan, marks, micro_axis);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (int axis = 0; is_mark(graph[id]) && axis < std::ssize(graph.mesh.axes); ++axis)
      propagation.claim_layer(id, axis);
  }
  seed_batch(propagation, find_batch_split(graph, plan, marks, -1));
  for (int axis = 0; axis < std::ssize(graph.mesh.axes); ++axis) {
    const MeshAxis& own = graph.mesh.axes[axis];
    propagation.spread(axis);
    if (plan.is_auto && own.size > 1 && !own.is_stages && axis != micro_axis && !plan.batch.contains(axis))
      choose_blocks(propagation, axis, plan, warnings);
  }
  WrittenLayouts layouts;
  for (const auto& [name, id] : find_strategy_nodes(propagation)) {
    const auto written =
        write_down(propagation.work_of(id), graph.mesh, work_shape(graph, graph[id]), graph[id].rank());
    if (written) layouts[name] = *written;
  }
  return layouts;
}

Propagation follow_strategy(const Graph& graph, const Plan& plan, const std::vector<Mark>& marks, int micro_axis,
                            std::vector<std::string>& warnings) {
  Propagation propagation(graph);
  seed_marks(propagation, plan, marks, micro_axis);
  seed_nodes(propagation, *plan.nodes, micro_axis);
  seed_batch(propagation, find_batch_split(graph, plan, marks, micro_axis));
  for (int axis = 0; axis < std::ssize(graph.mesh.axes); ++axis) propagation.spread(axis);
  warn_of_idle_axes(propagation, micro_axis, warnings);
  return propagation;
}

}  // namespace preheat::parallel
