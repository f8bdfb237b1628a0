#include <algorithm>

#include "base/error.h"
#include "cache/differences.h"
#include "cache/load.h"
#include "cli/building.h"
#include "cli/options.h"
#include "cli/stores.h"
#include "cli/text.h"
#include "cuda/gpu.h"
#include "manage/model_changes.h"

namespace preheat::cli {
namespace {

constexpr size_t kChangesShown = 10;

struct Explanation {
  std::optional<StoredVariant> chosen;
  std::vector<Difference> build_differences;  // on a hit, why `build` would still build
  std::optional<MissReason> miss;
  std::string message;
  std::optional<ModelChanges> model_changes;
};

// A target is taken at its word, so that a CI machine can ask on behalf of those that will run the model.
Query make_query(const Arguments& arguments, const ProgramOptions& options) {
  Query query = {.target = single_target(arguments), .options = options};
  if (query.target.device) query.machine = targets_to_build(query.target, 0).back();
  query.probe_gpu = [] {
    const std::optional<Gpu> gpu = find_gpu(0);
    return gpu ? std::optional(gpu->sm) : std::nullopt;
  };
  return query;
}

// A load takes any variant that covers the ranges and runs here, while `build` wants the very request and toolchain.
std::vector<Difference> find_build_differences(const Cache& cache, const Load& load, const Query& query) {
  const pb::Variant& chosen = load.chosen()->variant;
  ProgramOptions options = query.options;
  for (const pb::DimRange& dim : chosen.request().dims()) options.dims.emplace(dim.name(), Range{dim.min(), dim.max()});
  for (const pb::InputShape& shape : chosen.request().shapes()) {
    options.shapes.try_emplace(shape.input(), shape.axes().begin(), shape.axes().end());
  }
  const Target target = targets_to_build(query.target, 0).back();
  const pb::Request request = make_request(load.candidates().model, target, options);
  for (const StoredVariant& stored : load.candidates().variants) {
    if (stored.variant.key() != key_of(request)) continue;
    const std::string& built_with = stored.variant.toolchain();
    const std::string at_hand = open_build_library().toolchain_identity(cache, request).value_or(built_with);
    if (at_hand == built_with) return {};
    return {{"toolchain", printable(built_with), printable(at_hand)}};
  }
  return find_differences(chosen.request(), request);
}

std::string summarize(const ModelChanges& changes) {
  if (!changes.structure.empty()) return changes.weights.empty() ? "structure" : "structure and weights";
  return changes.weights.empty() ? "metadata or layout on disk alone" : "weights alone";
}

void compare_with_similar_model(Explanation& explanation, const Cache& cache, const Load& load, const Query& query) {
  const std::string& path = load.candidates().reference;
  const ModelIdentity model = open_build_library().identify(cache, path);
  std::optional<SimilarModel> similar = find_similar_model(cache, file_name_of(path), model.outline);
  if (!similar) {
    explanation.message = fmt::format("neither {} nor a model like it was built into the store", quote(path));
    return;
  }
  const auto differences_of = [&](const ListedVariant& listed) {
    return find_differences(listed.stored.variant, query, Omitted::is_default);
  };
  const ListedVariant& nearest = *std::ranges::min_element(
      similar->variants, {}, [&](const ListedVariant& listed) { return differences_of(listed).size(); });
  const std::string& built = nearest.stored.variant.request().model();
  if (built == model.digest) return;  // it has lost its entry, which `build` restores
  explanation.miss = {
      MissCause::changed, nearest.stored.digest, {{"model", abbreviate(built), abbreviate(model.digest)}}};
  std::ranges::copy(differences_of(nearest), std::back_inserter(explanation.miss->differences));
  explanation.message =
      fmt::format("{} differs in {} from the stored {}, variant {}", quote(path), summarize(similar->changes),
                  quote(nearest.model_name), abbreviate(nearest.stored.digest));
  explanation.model_changes = std::move(similar->changes);
}

Explanation explain(const Cache& cache, const std::string& reference, const Query& query) {
  Explanation explanation;
  Load load(cache, reference, query);
  Phases phases;
  try {
    load.check(phases);
  } catch (const Error& error) {
    explanation = {.miss = reason_of(error), .message = error.what()};
    if (!explanation.miss) throw;
    if (load.chosen()) explanation.miss->nearest = load.chosen()->digest;
    if (load.candidates().is_model && explanation.miss->cause == MissCause::absent) {
      for (const Miss& store : cache.left_out()) print_warning(store.what());
      compare_with_similar_model(explanation, cache, load, query);
    }
    return explanation;
  }
  explanation.chosen = load.chosen();
  explanation.message =
      fmt::format("variant {} for {} in {}", abbreviate(load.chosen()->digest),
                  load.chosen()->variant.request().target(), quote(load.chosen()->source->location()));
  if (load.candidates().is_model) explanation.build_differences = find_build_differences(cache, load, query);
  return explanation;
}

Json difference_json(const Difference& one) {
  return Json::object({{"field", one.field}, {"old", one.built}, {"new", one.wanted}});
}

Json changes_json(const ModelChanges& changes) {
  const auto part_json = [](const PartChange& one) {
    return Json::object({{"name", one.name}, {"old", one.built}, {"new", one.wanted}});
  };
  return Json::object({{"structure_changed", !changes.structure.empty()},
                       {"weights_changed", !changes.weights.empty()},
                       {"structure", Json::array(changes.structure, part_json)},
                       {"weights", Json::array(changes.weights, part_json)}});
}

void print_explanation_json(const Explanation& explanation) {
  const MissReason miss = explanation.miss.value_or(MissReason());
  Json::object({{"hit", !explanation.miss},
                {"digest", explanation.chosen ? Json(explanation.chosen->digest) : Json()},
                {"cause", explanation.miss ? Json(name_of(miss.cause)) : Json()},
                {"message", explanation.message},
                {"nearest", miss.nearest.empty() ? Json() : Json(miss.nearest)},
                {"differences", Json::array(miss.differences, difference_json)},
                {"model_changes", explanation.model_changes ? changes_json(*explanation.model_changes) : Json()},
                {"build_differences", Json::array(explanation.build_differences, difference_json)}})
      .print();
}

void print_differences(const std::vector<Difference>& differences) {
  if (differences.empty()) return;
  std::vector<Row> rows = {{"FIELD", "OLD", "NEW"}};
  for (const Difference& one : differences) rows.push_back({one.field, one.built, one.wanted});
  print_table(rows, "  ");
}

void print_changes(const char* heading, const std::vector<PartChange>& changes) {
  if (changes.empty()) return;
  fmt::print("{}, {}:\n", heading, count_of(std::ssize(changes), "change"));
  for (const PartChange& one : std::span(changes).first(std::min(changes.size(), kChangesShown))) {
    fmt::print("  {}\n    old: {}\n    new: {}\n", printable(one.name), printable(one.built), printable(one.wanted));
  }
  if (changes.size() > kChangesShown) fmt::print("  and {} more, which --json lists\n", changes.size() - kChangesShown);
}

void print_explanation_text(const Explanation& explanation) {
  if (!explanation.miss) {
    fmt::print("Hit: {}\n", explanation.message);
    if (!explanation.build_differences.empty()) fmt::print("`preheat build` would still build, for this:\n");
    return print_differences(explanation.build_differences);
  }
  fmt::print("Miss ({}): {}\n", name_of(explanation.miss->cause), explanation.message);
  print_differences(explanation.miss->differences);
  if (!explanation.model_changes) return;
  print_changes("Structure", explanation.model_changes->structure);
  print_changes("Weights", explanation.model_changes->weights);
}

}  // namespace

void explain_command(const Arguments& arguments, Phases& /*phases*/) {
  const Cache cache = open_cache(arguments);
  const ParsedOptions options = parse_options(arguments);
  (arguments.json ? print_explanation_json : print_explanation_text)(
      explain(cache, arguments.reference, make_query(arguments, options.program)));
}

}  // namespace preheat::cli
