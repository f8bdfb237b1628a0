#include "base/error.h"
#include "cache/image.h"
#include "cli/inspect_model.h"
#include "cli/machine_gate.h"
#include "cli/options.h"
#include "cli/plan_facts.h"
#include "cli/remotes.h"
#include "cli/report/report.h"
#include "cli/stores.h"
#include "cli/text.h"
#include "cli/training.h"
#include "cli/variant_facts.h"
#include "loader/signature.h"
#include "remote/find.h"
#include "serialize/ranks.h"
#include "serialize/timing.h"

namespace preheat::cli {
namespace {

constexpr size_t kNodesShown = 3;

void print_launches(const pb::Program& program) {
  std::vector<Row> launches = {{"LAUNCH", "STREAM", "KERNEL", "NODES"}};
  for (const pb::Launch& launch : program.plan().launches()) {
    launches.push_back({std::to_string(launches.size() - 1), std::to_string(launch.stream()),
                        printable(program.kernels(static_cast<int>(launch.kernel())).name()),
                        list_names(nodes_of(program, launch), kNodesShown)});
  }
  print_table(launches, "  ");
}

void print_variant(const StoredVariant& stored) {
  const StagePrograms stages = read_stages(stored);
  const pb::Program& program = stages.begin()->second;
  const pb::Request& request = stored.variant.request();
  const pb::Plan& plan = program.plan();
  std::vector<Row> facts;
  const auto add_tensors = [&](const char* role, const std::vector<TensorInfo>& tensors) {
    for (const TensorInfo& tensor : tensors) {
      facts.push_back(
          {role, printable(fmt::format("{}: {} {}", tensor.name, name_of(tensor.dtype), shape_text(tensor.shape)))});
    }
  };
  add_tensors("input", describe_inputs(program));
  for (const pb::Binding& binding : request.bindings()) facts.push_back({"frozen", printable(binding.input())});
  add_tensors("output", describe_outputs(program));
  for (const pb::State& state : program.states()) {
    facts.push_back(
        {"state", printable(fmt::format("{} becomes {}", program.outputs(static_cast<int>(state.output())).name(),
                                        program.inputs(static_cast<int>(state.input())).name()))});
  }
  if (!request.training().empty()) facts.push_back({"training", describe_extras(request).at("train")});
  if (!request.dims().empty()) facts.push_back({"dims", describe_dims(request)});
  facts.push_back({"precision", printable(request.precision())});
  for (const std::string& library : required_libraries(program)) facts.push_back({"requires", printable(library)});
  for (const pb::Kernel& kernel : program.kernels()) {
    constexpr std::string_view kMark = " tuned ";
    if (const size_t at = kernel.implementation().find(kMark); at != std::string::npos)
      facts.push_back({"tuned", printable(kernel.name() + ": " + kernel.implementation().substr(at + kMark.size()))});
  }
  if (!program.mesh().empty()) {
    facts.push_back(
        {"mesh", fmt::format("{}; the next lines are of rank {}", to_string(mesh_of(program)), program.rank())});
  }
  facts.push_back({"weights", format_bytes(weight_bytes(program))});
  if (!program.trained().empty()) facts.push_back({"trained", describe_trained(program)});
  facts.push_back({"arena", fmt::format("{} (lower bound {})", format_bytes(plan.arena_bytes()),
                                        format_bytes(plan.arena_lower_bound_bytes()))});
  facts.push_back({"plan", fmt::format("{} on {}, {}", count_of(program.kernels_size(), "distinct kernel"),
                                       count_of(plan.streams(), "stream"), count_of(plan.events(), "event"))});
  if (program.target().starts_with("cuda:")) {
    const Makespan makespan = predict_makespan(plan);
    facts.push_back(
        {"predicted", fmt::format("{:.3g} ms, or {:.3g} ms on one stream, by a rough model at the largest dims",
                                  milliseconds(makespan.on_its_streams), milliseconds(makespan.on_one_stream))});
  }
  for (const std::string& cost : costs_of(program)) facts.push_back({"note", cost});
  fmt::print("{}  {}\n", printable(program.target()), stored.digest);
  print_table(facts, "  ");
  print_ranks(stages);
  for (const auto& [stage, own] : stages) {
    fmt::print("\n{}", request.parallelism().stages() > 1 ? fmt::format("  Stage {}:\n", stage) : "");
    print_launches(own);
  }
}

}  // namespace

void inspect_command(const Arguments& arguments, Phases& /*phases*/) {
  const Cache cache = open_cache(arguments);
  const ParsedOptions options = parse_options(arguments);
  const bool is_remote = has_remote_flag(cache.settings());
  if (arguments.reference.ends_with(".lock") && user_file_system().status(arguments.reference)) {
    fail(ErrorKind::invalid, "{} is a lock file; give one of its tags, or that tag's manifest",
         quote(arguments.reference));
  }
  const auto remote = is_remote ? std::optional(open_remote_store(cache.settings())) : std::nullopt;
  RemoteCandidates found = remote ? find_on_remote(cache, *remote, arguments.reference)
                                  : RemoteCandidates{find_candidates(cache, arguments.reference)};
  Candidates& candidates = found.candidates;
  const std::vector<StoredVariant>& variants = candidates.variants =
      variants_with(candidates, all_targets(arguments), options.program);
  if (!candidates.damage.empty()) {
    if (variants.empty()) throw Error(ErrorKind::corrupt, candidates.damage);
    print_warning(candidates.damage);
  }
  if (variants.empty() && candidates.is_model && !is_remote && arguments.machines.empty() &&
      arguments.html_file.empty() && !arguments.as_dot) {
    return inspect_unbuilt_model(cache, arguments, options.program);
  }
  if (variants.empty()) {
    fail(ErrorKind::miss, "{} has no variant with these options; {}", quote(arguments.reference),
         candidates.is_model ? "`preheat build` builds one" : "`preheat ls` lists what is there");
  }
  std::vector<Verdict> verdicts;
  for (const std::string& machine : arguments.machines) {
    const Verdict& verdict = verdicts.emplace_back(judge_for(machine, candidates, options.program));
    if (remote && verdict.runs && !cache.settings().trusted_keys.empty())
      require_admissible(cache.settings(), *remote, found, {verdict.chosen, 1});
  }

  if (!arguments.html_file.empty())
    write_report(arguments.html_file, arguments.reference, variants, arguments.trace_file);
  if (arguments.as_dot) {
    if (arguments.json) fail(ErrorKind::invalid, "--dot and --json each take the output; give one");
    print_kernel_graph(variants);
  } else if (arguments.json) {
    const auto to_json = [&](const StoredVariant& one) { return variant_json(one, read_stages(one)); };
    Json json = Json::object({{"manifest", candidates.manifest.empty() ? Json() : Json(candidates.manifest)},
                              {"variants", Json::array(variants, to_json)}});
    if (!verdicts.empty()) json.set("for", Json::array(verdicts, verdict_json));
    json.print();
  } else if (!verdicts.empty()) {
    print_verdicts(verdicts);
  } else if (!arguments.html_file.empty()) {
    fmt::print("Wrote {}.\n", printable(arguments.html_file));
  } else {
    for (const StoredVariant& stored : variants) {
      if (&stored != variants.data()) fmt::print("\n");
      print_variant(stored);
    }
  }
  require_all_run(verdicts);
}

}  // namespace preheat::cli
