#include "kernel/host_kernels.h"

#include <algorithm>
#include <set>

namespace preheat {
namespace {

bool needs_host(const Kernel& kernel) { return kernel.custom && kernel.custom->cuda.source.empty(); }

// A state or a loop's variable would cross whole, however little of it is used.
bool is_light(const Graph& graph, const Kernel& kernel) {
  const auto is_roomy = [&](const Parameter& one) {
    return graph[one.node].op == Op::update || graph.is_state(one.node);
  };
  return !kernel.contraction && (!kernel.custom || !kernel.custom->cpu.source.empty()) &&
         graph[kernel.root].op != Op::measure && !graph[kernel.root].in_place &&
         std::ranges::none_of(kernel.parameters, is_roomy);
}

// Marks the kernels that a host kernel reaches through light ones alone, going with the data or against it.
std::vector<bool> find_reached(const Graph& graph, std::span<const Kernel> kernels, bool forwards) {
  const auto is_read = [](const Parameter& parameter) { return !parameter.written || parameter.updated; };
  std::vector<bool> reached(kernels.size());
  std::set<NodeId> buffers;
  for (size_t step = 0; step < kernels.size(); ++step) {
    const size_t i = forwards ? step : kernels.size() - 1 - step;
    const auto is_entry = [&](const Parameter& parameter) {
      return (forwards ? is_read(parameter) : parameter.written) && buffers.contains(graph.home_of(parameter.node));
    };
    reached[i] =
        needs_host(kernels[i]) || (std::ranges::any_of(kernels[i].parameters, is_entry) && is_light(graph, kernels[i]));
    for (const Parameter& parameter : kernels[i].parameters) {
      if (reached[i] && (forwards ? parameter.written : is_read(parameter)))
        buffers.insert(graph.home_of(parameter.node));
    }
  }
  return reached;
}

}  // namespace

std::vector<bool> find_host_kernels(const Graph& graph, std::span<const Kernel> kernels) {
  if (std::ranges::none_of(kernels, needs_host)) return std::vector<bool>(kernels.size());
  std::vector<bool> on_host = find_reached(graph, kernels, true);
  const std::vector<bool> before_host = find_reached(graph, kernels, false);
  for (size_t i = 0; i < kernels.size(); ++i) on_host[i] = on_host[i] && before_host[i];
  return on_host;
}

}  // namespace preheat
