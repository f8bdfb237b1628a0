#include "cuda/launcher.h"

#include <algorithm>

#include "base/error.h"

namespace preheat {
namespace {

constexpr std::array<int64_t, 3> kGridLimits = {INT32_MAX, 65535, 65535};

class GraphLauncher : public Launcher {
 public:
  GraphLauncher(const GpuContext& context, const pb::Plan& plan, std::vector<KernelCall> calls, CUstream stream,
                std::span<const int64_t> values)
      : context_(context),
        driver_(context.driver()),
        plan_(plan),
        calls_(std::move(calls)),
        stream_(stream),
        nodes_(calls_.size()) {
    if (std::ranges::any_of(calls_, &KernelCall::is_library_call)) {
      capturing_ = context.make_stream();
    } else {
      build(values);
    }
  }

  void bind(std::span<const int64_t> values) override {
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (calls_[i].is_library_call()) update_library_call(nodes_[i], calls_[i], values);
    }
    if (!is_built_) build(values);
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (!calls_[i].is_library_call()) update(nodes_[i], calls_[i], values);
    }
  }

  void launch(Stopwatch* /*stopwatch*/) override {
    driver_.check(driver_.cuGraphLaunch(executable_.get(), stream_), "launch the graph");
  }

 private:
  struct Node {
    CUgraphNode handle = nullptr;
    bool enabled = true;
    bool stale = true;     // it has other arguments than its call
    Owned<CUgraph> child;  // a library call's kernels
  };

  Owned<CUgraph> make_graph() const {
    CUgraph graph = nullptr;
    driver_.check(driver_.cuGraphCreate(&graph, 0), "create a graph");
    return {context_, graph, driver_.cuGraphDestroy};
  }

  void build(std::span<const int64_t> values) {
    graph_ = make_graph();
    add_nodes(values);
    CUgraphExec executable = nullptr;
    driver_.check(driver_.cuGraphInstantiateWithFlags(&executable, graph_.get(), 0), "instantiate the graph");
    executable_ = {context_, executable, driver_.cuGraphExecDestroy};
    driver_.check(driver_.cuGraphUpload(executable, stream_), "upload the graph");
    is_built_ = true;
  }

  void add_nodes(std::span<const int64_t> values) {
    std::vector<CUgraphNode> last_on_stream(plan_.streams());
    std::vector<CUgraphNode> recorders(plan_.events());
    for (size_t i = 0; i < calls_.size(); ++i) {
      const pb::Launch& launch = calls_[i].launch();
      std::vector<CUgraphNode> before;
      const auto follow = [&](CUgraphNode node) {
        if (node != nullptr && std::ranges::find(before, node) == before.end()) before.push_back(node);
      };
      follow(last_on_stream[launch.stream()]);
      for (const uint32_t event : launch.wait_events()) follow(recorders[event]);

      add_node(nodes_[i], calls_[i], before, values);
      last_on_stream[launch.stream()] = nodes_[i].handle;
      if (launch.has_record_event()) recorders[launch.record_event()] = nodes_[i].handle;
    }
  }

  void add_node(Node& node, KernelCall& call, std::span<const CUgraphNode> before, std::span<const int64_t> values) {
    if (call.is_library_call()) {
      return driver_.check(
          driver_.cuGraphAddChildGraphNode(&node.handle, graph_.get(), before.data(), before.size(), node.child.get()),
          "add a library call to the graph");
    }
    call.bind(values);
    const CUDA_KERNEL_NODE_PARAMS parameters = call.parameters();
    driver_.check(driver_.cuGraphAddKernelNode(&node.handle, graph_.get(), before.data(), before.size(), &parameters),
                  "add a kernel to the graph");
    node.enabled = true;
    node.stale = false;
  }

  // A child graph cannot be disabled, so an empty call becomes an empty node.
  Owned<CUgraph> capture(KernelCall& call) const {
    if (call.is_empty()) {
      Owned<CUgraph> graph = make_graph();
      CUgraphNode node = nullptr;
      driver_.check(driver_.cuGraphAddEmptyNode(&node, graph.get(), nullptr, 0), "create a graph");
      return graph;
    }
    // The other modes forbid some calls meanwhile, which the library or the process's other threads may need.
    driver_.check(driver_.cuStreamBeginCapture(capturing_.get(), CU_STREAM_CAPTURE_MODE_RELAXED),
                  "capture a library call");
    CUgraph graph = nullptr;
    try {
      call.call_library(capturing_.get());
    } catch (const Error&) {
      if (driver_.cuStreamEndCapture(capturing_.get(), &graph) == CUDA_SUCCESS) driver_.cuGraphDestroy(graph);
      throw;
    }
    driver_.check(driver_.cuStreamEndCapture(capturing_.get(), &graph), "capture a library call");
    return {context_, graph, driver_.cuGraphDestroy};
  }

  // The driver refuses an update whose kernels differ in number or order, and then the whole graph is made again.
  void update_library_call(Node& node, KernelCall& call, std::span<const int64_t> values) {
    node.stale |= call.bind(values);
    if (!node.stale) return;
    node.child = capture(call);
    node.stale = false;
    is_built_ = is_built_ && driver_.cuGraphExecChildGraphNodeSetParams(executable_.get(), node.handle,
                                                                        node.child.get()) == CUDA_SUCCESS;
  }

  // A disabled node still orders its neighbours.
  void update(Node& node, KernelCall& call, std::span<const int64_t> values) {
    node.stale |= call.bind(values);
    call.require_grid_limits();
    const bool wanted = !call.is_empty();
    if (wanted != node.enabled) {
      driver_.check(driver_.cuGraphNodeSetEnabled(executable_.get(), node.handle, wanted ? 1 : 0), "update the graph");
      node.enabled = wanted;
    }
    if (wanted && node.stale) {
      const CUDA_KERNEL_NODE_PARAMS parameters = call.parameters();
      driver_.check(driver_.cuGraphExecKernelNodeSetParams(executable_.get(), node.handle, &parameters),
                    "update the graph");
      node.stale = false;
    }
  }

  const GpuContext& context_;
  const Driver& driver_;
  const pb::Plan& plan_;
  std::vector<KernelCall> calls_;
  const CUstream stream_;
  std::vector<Node> nodes_;
  Owned<CUstream> capturing_;  // where there are library calls
  bool is_built_ = false;
  Owned<CUgraph> graph_;  // updates name its nodes, so it stays alive
  Owned<CUgraphExec> executable_;
};

}  // namespace

KernelCall::KernelCall(const pb::Program& program, const pb::Launch& launch, CUfunction function,
                       const CublasLt* cublaslt, std::span<const CUdeviceptr> addresses)
    : kernel_(program.kernels(static_cast<int>(launch.kernel()))),
      launch_(launch),
      function_(function),
      addresses_(addresses),
      arguments_(launch.buffers_size() + launch.scalar_exprs_size()) {
  for (uint64_t& argument : arguments_) argument_pointers_.push_back(&argument);
  if (kernel_.has_library_product()) library_product_ = std::make_unique<LibraryProduct>(*cublaslt, program, launch);
}

bool KernelCall::bind(std::span<const int64_t> values) {
  bool changed = false;
  const auto set = [&](auto& target, uint32_t expr) {
    changed |= static_cast<int64_t>(target) != values[expr];
    target = values[expr];
  };
  for (int i = 0; i < launch_.buffers_size(); ++i) {
    const CUdeviceptr address = addresses_[launch_.buffers(i)];
    changed |= std::exchange(arguments_[i], address) != address;
  }
  for (int i = 0; i < launch_.scalar_exprs_size(); ++i) {
    set(arguments_[launch_.buffers_size() + i], launch_.scalar_exprs(i));
  }
  for (int axis = 0; axis < launch_.grid_exprs_size(); ++axis) set(grid_[axis], launch_.grid_exprs(axis));
  is_prepared_ &= !changed;
  return changed;
}

void KernelCall::call_library(CUstream stream) {
  if (!is_prepared_) library_product_->prepare(grid_, arguments_);
  is_prepared_ = true;
  library_product_->issue(stream);
}

bool KernelCall::is_empty() const { return std::ranges::min(grid_) <= 0; }

void KernelCall::require_grid_limits() const {
  if (is_empty() || is_library_call() || std::ranges::equal(grid_, kGridLimits, std::less_equal())) return;
  fail(ErrorKind::invalid, "kernel {} needs a grid of {}x{}x{} blocks, which is past CUDA's limit; use smaller inputs",
       quote(kernel_.name()), grid_[0], grid_[1], grid_[2]);
}

CUDA_KERNEL_NODE_PARAMS KernelCall::parameters() {
  const auto blocks = [&](int axis) {
    return static_cast<unsigned>(std::clamp<int64_t>(grid_[axis], 1, kGridLimits[axis]));
  };
  return {.func = function_,
          .gridDimX = blocks(0),
          .gridDimY = blocks(1),
          .gridDimZ = blocks(2),
          .blockDimX = kernel_.block_threads(),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = kernel_.dynamic_shared_bytes(),
          .kernelParams = argument_pointers_.data()};
}

std::unique_ptr<Launcher> make_graph_launcher(const GpuContext& context, const pb::Plan& plan,
                                              std::vector<KernelCall> calls, CUstream stream,
                                              std::span<const int64_t> values) {
  return std::make_unique<GraphLauncher>(context, plan, std::move(calls), stream, values);
}

}  // namespace preheat
