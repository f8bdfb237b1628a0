#include <algorithm>

#include "ir/verifier.h"
#include "passes/passes.h"

namespace preheat {
namespace {

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&);
};

constexpr Pass kViews{"simplify-views", simplify_views};
constexpr Pass kFold{"fold-constants", fold_constants};
constexpr Pass kAlgebra{"simplify-algebra", simplify_algebra};
constexpr Pass kCommon{"merge-common-subexpressions", merge_common_subexpressions};
constexpr Pass kDead{"remove-dead-code", remove_dead_code};
constexpr Pass kSink{"sink-views", sink_views};
constexpr Pass kBatchNorm{"fold-batch-norm", fold_batch_norm};
constexpr Pass kContractions{"legalize-contractions", legalize_contractions};
constexpr Pass kStates{"keep-states", keep_states};

// Dead code goes before each pass that counts uses.
constexpr Pass kPipeline[] = {kDead, kViews,     kFold,         kAlgebra, kViews, kCommon,  kDead,  kSink,   kViews,
                              kDead, kBatchNorm, kContractions, kViews,   kFold,  kAlgebra, kViews, kCommon, kDead};
constexpr Pass kStatePipeline[] = {kStates, kViews, kDead};

}  // namespace

Graph optimize(Graph graph, const PassObserver& observe) {
  verify_graph(graph, "import");
  const auto run = [&](const Pass& pass) {
    graph = pass.run(graph);
    if (observe) observe(pass.name, graph);
    verify_graph(graph, pass.name);
  };
  std::ranges::for_each(kPipeline, run);
  if (!graph.states.empty()) std::ranges::for_each(kStatePipeline, run);
  return graph;
}

}  // namespace preheat
