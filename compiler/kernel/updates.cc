#include "kernel/updates.h"

#include <algorithm>
#include <map>

#include "passes/rewrite.h"

namespace preheat {
namespace {

bool is_map_onto_trained(const Graph& graph, const Kernel& kernel) {
  return graph[kernel.root].op == Op::update && graph[graph.home_of(kernel.root)].trained >= 0 &&
         kernel.sweeps.size() == 1 && !has_loops_in_sweeps(kernel);
}

// Whether each thread of the one touches only the elements of what the other writes that it would write itself.
bool stay_aligned(const Graph& graph, const Kernel& reader, const Kernel& writer) {
  return std::ranges::all_of(reader.steps, [&](const Step& step) {
    if (step.kind != Step::Kind::load) return true;
    const NodeId home = graph.home_of(reader.parameters[step.access.parameter].node);
    const auto writes_it = [&](const Parameter& one) { return one.written && graph.home_of(one.node) == home; };
    return std::ranges::none_of(writer.parameters, writes_it) ||
           (step.args.empty() && step.access.guards.empty() && step.access.offset == writer.steps.back().access.offset);
  });
}

bool can_join(const Graph& graph, const Kernel& first, const Kernel& second) {
  const auto same_loop = [](const Loop& a, const Loop& b) { return a.var == b.var && a.extent == b.extent; };
  return is_map_onto_trained(graph, first) && is_map_onto_trained(graph, second) &&
         graph.trained[graph[graph.home_of(first.root)].trained].role == Trained::Role::optimizer &&
         std::ranges::equal(first.parallel, second.parallel, same_loop) &&
         first.steps.back().access.offset == second.steps.back().access.offset && stay_aligned(graph, first, second) &&
         stay_aligned(graph, second, first);
}

void append_kernel(const Graph& graph, Kernel& first, const Kernel& second) {
  std::vector<int> places;
  for (const Parameter& parameter : second.parameters) {
    const auto found = std::ranges::find_if(first.parameters, [&](const Parameter& one) {
      return graph.home_of(one.node) == graph.home_of(parameter.node) && !one.constant;
    });
    places.push_back(static_cast<int>(found - first.parameters.begin()));
    if (found == first.parameters.end()) {
      first.parameters.push_back(parameter);
    } else if (parameter.written) {
      *found = parameter;
    }
  }
  std::map<int, int> stored;  // the value that each parameter has just been given
  for (const Step& step : first.steps) {
    if (step.kind == Step::Kind::store) stored[step.access.parameter] = step.args[0];
  }
  std::vector<int> ids;
  for (Step step : second.steps) {
    for (int& arg : step.args) arg = ids[arg];
    if (step.kind == Step::Kind::load || step.kind == Step::Kind::store)
      step.access.parameter = places[step.access.parameter];
    if (step.kind == Step::Kind::load && stored.contains(step.access.parameter)) {
      ids.push_back(stored.at(step.access.parameter));
      continue;
    }
    first.sweeps[0].steps.push_back(ids.emplace_back(first.steps.size()));
    first.steps.push_back(std::move(step));
  }
  first.root = second.root;
  first.origins = merge_origins(first.origins, second.origins);
  verify_kernel(first);
}

}  // namespace

void fuse_updates(const Graph& graph, std::vector<Kernel>& kernels) {
  if (graph.trained.empty()) return;
  std::vector<Kernel> fused;
  for (Kernel& kernel : kernels) {
    if (!fused.empty() && can_join(graph, fused.back(), kernel)) {
      append_kernel(graph, fused.back(), kernel);
    } else {
      fused.push_back(std::move(kernel));
    }
  }
  kernels = std::move(fused);
}

}  // namespace preheat
