#include "cli/obtain.h"

#include <algorithm>

#include "base/error.h"
#include "cli/building.h"
#include "cli/options.h"
#include "cli/text.h"
#include "cuda/gpu.h"

namespace preheat::cli {
namespace {

Query make_query(const Arguments& arguments, const ProgramOptions& options, std::span<const TensorView> inputs,
                 Phases& phases) {
  Query query = {.target = single_target(arguments), .options = options, .inputs = inputs};
  if (arguments.random_inputs) {
    for (auto& [name, range] : query.options.dims) range.min = range.max;
  }
  query.probe_gpu = [&arguments, &phases] {
    phases.end("lookup");
    const std::optional<Gpu> gpu = find_gpu(arguments.device);
    phases.end("gpu_driver");
    return gpu ? std::optional(gpu->sm) : std::nullopt;
  };
  return query;
}

// The options that made a variant which fits the query, so that building with them repairs that very one.
ProgramOptions options_behind(const pb::Request& request, const Query& query) {
  ProgramOptions options = {.precision = parse_precision(request.precision()),
                            .streams = request.streams(),
                            .bindings = query.options.bindings};
  for (const pb::DimRange& dim : request.dims()) options.dims[dim.name()] = {dim.min(), dim.max()};
  for (const pb::InputShape& shape : request.shapes()) {
    options.shapes[shape.input()] = {shape.axes().begin(), shape.axes().end()};
  }
  for (const pb::Binding& binding : request.bindings()) {
    const auto input = std::ranges::find(query.inputs, binding.input(), &TensorView::name);
    if (input != query.inputs.end()) options.bindings.emplace(binding.input(), *input);
  }
  return options;
}

Obtained build(const Store& store, const BuildJob& job, Phases& phases) {
  const BuildLibrary& library = open_build_library();
  TerminalObserver observer;
  Obtained obtained = {.hit = false};
  try {
    obtained.stored = library.build(store, job, observer).variants.at(0).stored;
  } catch (const FileError& error) {
    observer.warn(fmt::format("{}; running without storing the program", error.what()));
    *obtained.stored.variant.mutable_request() = make_request("", job.targets[0], job.options);
    obtained.image = library.build_in_memory(store, job, observer);
    phases.end("build");
    return obtained;
  }
  phases.end("build");
  // Through the stored form, so that a cold run gives the bits of a warm one.
  obtained.image = read_image(store, obtained.stored.variant, job.verify);
  phases.end("read");
  return obtained;
}

}  // namespace

Obtained obtain_program(const Arguments& arguments, const ProgramOptions& options, std::span<const TensorView> inputs,
                        Phases& phases) {
  const Store store(arguments.cache);
  const Query query = make_query(arguments, options, inputs, phases);
  const Candidates candidates = find_candidates(store, arguments.reference);
  const StoredVariant* chosen = nullptr;
  try {
    chosen = &choose_variant(candidates, query);
    phases.end("lookup");
    ProgramImage image = read_image(store, chosen->variant, arguments.verify);
    phases.end("read");
    return {.stored = *chosen, .image = std::move(image)};
  } catch (const Error& error) {
    const bool is_damage = error.kind() == ErrorKind::corrupt;
    if (!candidates.is_model || arguments.require_hit || !(is_damage || error.kind() == ErrorKind::miss)) throw;
    if (is_damage) print_warning("the stored program is damaged; building it again");
    phases.end("lookup");
  }

  BuildJob job = {.model_path = arguments.reference, .options = options, .verify = arguments.verify};
  if (chosen != nullptr) {
    job.targets = {parse_target(chosen->variant.request().target())};
    job.options = options_behind(chosen->variant.request(), query);
  } else {
    job.targets = targets_to_build(query.target, arguments.device);
    if (!arguments.random_inputs)
      job.options = open_build_library().fit_to_inputs(store, job.model_path, options, inputs);
  }
  return build(store, job, phases);
}

}  // namespace preheat::cli
