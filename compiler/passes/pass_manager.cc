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

// Dead code goes before each pass that counts uses.
constexpr Pass kPipeline[] = {kDead, kViews,     kFold,         kAlgebra, kViews, kCommon,  kDead,  kSink,   kViews,
                              kDead, kBatchNorm, kContractions, kViews,   kFold,  kAlgebra, kViews, kCommon, kDead};

}  // namespace

Graph optimize(Graph graph, const PassObserver& observe) {
  verify_graph(graph, "import");
  for (const Pass& pass : kPipeline) {
    graph = pass.run(graph);
    if (observe) observe(pass.name, graph);
    verify_graph(graph, pass.name);
  }
  return graph;
}

}  // namespace preheat
