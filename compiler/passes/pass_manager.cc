#include "ir/verifier.h"
#include "passes/passes.h"

namespace preheat {
namespace {

struct Pass {
  std::string_view name;
  std::function<Graph(const Graph&)> run;
};

std::vector<Pass> pipeline_for(const Graph& graph, DeviceKind device) {
  const Pass views{"simplify-views", simplify_views};
  const Pass fold{"fold-constants", fold_constants};
  const Pass algebra{"simplify-algebra", simplify_algebra};
  const Pass common{"merge-common-subexpressions", merge_common_subexpressions};
  const Pass dead{"remove-dead-code", remove_dead_code};
  const Pass sink{"sink-views", sink_views};
  const Pass batch_norm{"fold-batch-norm", fold_batch_norm};
  const Pass scales{"hoist-scales", hoist_scales};
  const Pass contractions{"legalize-contractions",
                          [device](const Graph& one) { return legalize_contractions(one, device); }};

  // Dead code goes before each pass that counts uses.
  std::vector<Pass> passes = {dead,       views,  fold,         algebra, views, common,  dead,  sink,   views, dead,
                              batch_norm, scales, contractions, views,   fold,  algebra, views, common, dead};
  if (!graph.states.empty()) passes.insert(passes.end(), {{"keep-states", keep_states}, views, dead});
  return passes;
}

}  // namespace

Graph optimize(Graph graph, DeviceKind device, const PassObserver& observe) {
  verify_graph(graph, "import");
  for (const Pass& pass : pipeline_for(graph, device)) {
    graph = pass.run(graph);
    if (observe) observe(pass.name, graph);
    verify_graph(graph, pass.name);
  }
  return graph;
}

}  // namespace preheat
