// Graphs of kernels, built node by node.
#include <algorithm>

#include "driver/state.h"

using namespace gpusim;

namespace {

struct Step {
  std::vector<size_t> dependencies;  // earlier steps
  std::optional<Launch> launch;      // none for an empty node
  bool enabled = true;
};

struct Graph : Object {
  std::vector<Step> steps;
  std::vector<CUgraphNode> nodes;
};

// It dies with its graph, after which an executable's step can no longer be named.
struct Node : Object {
  CUgraph graph = nullptr;
  size_t index = 0;
};

struct Executable : Object {
  CUgraph graph = nullptr;
  std::vector<Step> steps;
  Past last_launch;
};

void add_node(CUgraphNode* handle, CUgraph graph_handle, const CUgraphNode* dependencies, size_t count, Step step) {
  Graph& graph = get<Graph>(graph_handle);
  for (size_t i = 0; i < count; ++i) {
    const Node& dependency = get<Node>((&required(dependencies))[i]);
    if (dependency.graph != graph_handle || std::ranges::count(step.dependencies, dependency.index)) {
      fail(CUDA_ERROR_INVALID_VALUE, "a dependency is of another graph, or is listed twice");
    }
    step.dependencies.push_back(dependency.index);
  }
  Node& node = driver().create(handle, Node{}, nullptr);
  node.graph = graph_handle;
  node.index = graph.steps.size();
  graph.steps.push_back(std::move(step));
  graph.nodes.push_back(*handle);
}

Step& kernel_step(CUgraphExec executable_handle, CUgraphNode node_handle) {
  Executable& executable = get<Executable>(executable_handle);
  const auto* node = dynamic_cast<const Node*>(driver().find(node_handle));
  if (!node) fail(CUDA_ERROR_INVALID_VALUE, "the node does not exist; keep the graph alive to update its executable");
  if (node->graph != executable.graph || node->index >= executable.steps.size() ||
      !executable.steps[node->index].launch) {
    fail(CUDA_ERROR_INVALID_VALUE, "the node is not a kernel of this executable graph");
  }
  return executable.steps[node->index];
}

}  // namespace

CUresult cuGraphCreate(CUgraph* handle, unsigned flags) {
  return entry([&] {
    if (flags) fail(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    driver().create(handle, Graph{}, nullptr);
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return entry([&] {
    for (CUgraphNode node : get<Graph>(handle).nodes) driver().destroy(node);
    driver().destroy(handle);
  });
}

CUresult cuGraphAddKernelNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode* dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return entry([&] { add_node(handle, graph, dependencies, count, {.launch = prepare_launch(required(parameters))}); });
}

CUresult cuGraphAddEmptyNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode* dependencies, size_t count) {
  return entry([&] { add_node(handle, graph, dependencies, count, {}); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph, unsigned long long flags) {
  return entry([&] {
    if (flags) fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator knows no flags for instantiation");
    Executable executable;
    executable.graph = graph;
    executable.steps = get<Graph>(graph).steps;
    driver().create(handle, std::move(executable), &current_context());
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return entry([&] {
    get<Executable>(handle);
    driver().destroy(handle);
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return entry([&] { kernel_step(executable, node).launch = prepare_launch(required(parameters)); });
}

CUresult cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned enabled) {
  return entry([&] { kernel_step(executable, node).enabled = enabled; });
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
  return entry([&] {
    get<Executable>(executable);
    current_context().order_of(stream);
  });
}

// A launch follows the stream's work and the executable's previous launch. A disabled node still passes order on.
CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  return entry([&] {
    Executable& executable = get<Executable>(handle);
    Past& order = current_context().order_of(stream);
    order.merge(executable.last_launch);
    std::vector<Past> after;
    for (const Step& step : executable.steps) {
      Past past = order;
      for (size_t dependency : step.dependencies) past.merge(after[dependency]);
      if (step.launch && step.enabled) submit_launch(*step.launch, past);
      after.push_back(std::move(past));
    }
    for (const Past& past : after) order.merge(past);
    executable.last_launch = order;
  });
}
