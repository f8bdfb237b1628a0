#include "cli/variant_facts.h"

#include "cli/options.h"
#include "cli/plan_facts.h"
#include "cli/training.h"
#include "loader/signature.h"
#include "serialize/ranks.h"
#include "serialize/timing.h"

namespace preheat::cli {
namespace {

Json tensor_json(const TensorInfo& tensor) {
  const auto axis_json = [](const Axis& axis) { return axis.name.empty() ? Json(axis.range.max) : Json(axis.name); };
  return Json::object(
      {{"name", tensor.name}, {"dtype", name_of(tensor.dtype)}, {"shape", Json::array(tensor.shape, axis_json)}});
}

Json kernel_json(const pb::Kernel& kernel, bool is_cuda) {
  Json json = Json::object({{"name", kernel.name()}, {"implementation", kernel.implementation()}});
  if (!is_cuda || kernel.on_host() || !has_code(kernel)) return json;
  json.set("registers", kernel.registers());
  json.set("shared_bytes", kernel.static_shared_bytes() + kernel.dynamic_shared_bytes());
  json.set("spill_bytes", kernel.spill_bytes());
  return json;
}

}  // namespace

uint64_t weight_bytes(const pb::Program& program) {
  uint64_t bytes = 0;
  for (const pb::Blob& pack : program.weight_packs()) bytes += pack.size();
  return bytes;
}

Json program_json(const StoredVariant& stored, const pb::Program& program) {
  const pb::Request& request = stored.variant.request();
  const pb::Plan& plan = program.plan();
  const bool is_cuda = program.target().starts_with("cuda:");
  const auto launch_json = [&](const pb::Launch& launch) {
    Json json = Json::object({{"kernel", program.kernels(static_cast<int>(launch.kernel())).name()},
                              {"stream", launch.stream()},
                              {"nodes", Json::array(nodes_of(program, launch))},
                              {"flops", launch.flops()},
                              {"bytes", launch.bytes()}});
    if (collective_of(program, launch) != nullptr) json.set("collective", collective_json(program, launch));
    return json;
  };
  return Json::object(
      {{"target", program.target()},
       {"digest", stored.digest},
       {"key", stored.variant.key()},
       {"precision", request.precision()},
       {"dims", dims_json(request)},
       {"toolchain", stored.variant.toolchain()},
       {"requires", Json::array(required_libraries(program))},
       {"inputs", Json::array(describe_inputs(program), tensor_json)},
       {"outputs", Json::array(describe_outputs(program), tensor_json)},
       {"states", states_json(program)},
       {"training", training_json(request, program)},
       {"loops", loops_json(program)},
       {"cpu_segments", segments_json(program)},
       {"streams", plan.streams()},
       {"events", plan.events()},
       {"predicted_makespan_ms", is_cuda ? Json(milliseconds(predict_makespan(plan).on_its_streams)) : Json()},
       {"arena_bytes", plan.arena_bytes()},
       {"arena_lower_bound_bytes", plan.arena_lower_bound_bytes()},
       {"weight_bytes", weight_bytes(program)},
       {"kernels",
        Json::array(program.kernels(), [&](const pb::Kernel& kernel) { return kernel_json(kernel, is_cuda); })},
       {"launches", Json::array(plan.launches(), launch_json)}});
}

Json variant_json(const StoredVariant& stored, const StagePrograms& stages) {
  Json json = program_json(stored, stages.begin()->second);
  add_ranks(json, stored.variant, stages);
  if (stored.variant.request().parallelism().stages() <= 1) return json;
  json.set("stages", Json::array(stages, [&](const auto& stage) {
             Json one = program_json(stored, stage.second);
             one.set("stage", stage.first);
             return one;
           }));
  return json;
}

}  // namespace preheat::cli
