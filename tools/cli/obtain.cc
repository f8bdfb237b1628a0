#include "cli/obtain.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "cache/admission.h"
#include "cache/counts.h"
#include "cache/load.h"
#include "cache/package.h"
#include "cli/building.h"
#include "cli/options.h"
#include "cli/signals.h"
#include "cli/stores.h"
#include "cli/supplier.h"
#include "cli/text.h"
#include "cli/tuning_file.h"
#include "cuda/gpu.h"
#include "serialize/ranks.h"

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
    const std::optional<int> sm = find_sm(arguments.device);
    phases.end("gpu_driver");
    return sm;
  };
  return query;
}

// The C compiler needs room for its files, and the temporary folder is often on the same disk as the store.
void compile_in_shared_memory() {
  if (local_file_system().is_writable("/dev/shm")) setenv("TMPDIR", "/dev/shm", 1);
}

bool only_fills_the_store(const Arguments& arguments) { return arguments.command == obtain_command; }

Obtained build_without_storing(const Cache& cache, const Arguments& arguments, const BuildJob& job,
                               std::string_view why, BuildObserver& observer) {
  observer.warn(fmt::format("{}; running without storing the program", why));
  if (only_fills_the_store(arguments)) return {.hit = false};
  Obtained obtained = {.hit = false, .image = open_build_library().build_in_memory(cache, job, observer)};
  *obtained.stored.variant.mutable_request() = make_request("", job.targets[0], job.options);
  return obtained;
}

Obtained build(const Cache& cache, const Arguments& arguments, const BuildJob& job, BuildObserver& observer) {
  if (cache.settings().cache.empty())
    return build_without_storing(cache, arguments, job, "there is no writable store", observer);
  try {
    BuiltVariant built = open_build_library().build(cache, job, observer).variants.at(0);
    // A build keeps a blob that it finds in place, on the strength of its XXH3.
    built.stored.source = admit_blobs(cache, built.stored.source);
    // Through the stored form, so that a cold run gives the bits of a warm one.
    return {.hit = built.source == Source::remote,
            .stored = built.stored,
            .image = read_image(built.stored, Verify::changed, own_rank(built.stored))};
  } catch (const FileError& error) {
    count_failed_write(cache);
    if (error.is_disk_full()) compile_in_shared_memory();
    return build_without_storing(cache, arguments, job, error.what(), observer);
  }
}

BuildJob job_for_miss(const Cache& cache, const Arguments& arguments, const ProgramOptions& options, const Query& query,
                      const std::optional<StoredVariant>& damaged) {
  BuildJob job = {.model_path = arguments.reference, .options = options};
  if (damaged) {
    job.targets = {parse_target(damaged->variant.request().target())};
    job.options = options_behind(damaged->variant.request(), options, query.inputs);
    return job;
  }
  job.targets = targets_to_build(query.target, arguments.device);
  if (!arguments.random_inputs && !(only_fills_the_store(arguments) && query.inputs.empty())) {
    job.options = open_build_library().fit_to_inputs(cache, job.model_path, options, query.inputs);
  }
  return job;
}

bool needs_its_inputs(const ModelSummary& model, const ProgramOptions& options) {
  const auto is_open = [&](const ModelSummary::Input& input) {
    return !input.axes || std::ranges::any_of(*input.axes, [&](const std::string& axis) {
      return !parse_size(axis) && !options.dims.contains(axis);
    });
  };
  // The build names an unsupported operator or an unknown dim, whatever the inputs are.
  const auto is_unknown = [&](const auto& dim) { return std::ranges::count(model.dims, dim.first) == 0; };
  if (!model.unsupported.empty() || std::ranges::any_of(options.dims, is_unknown)) return false;
  return !model.inputs_to_bind.empty() || std::ranges::any_of(model.inputs, is_open);
}

// Loads from the stores, and keeps why the last try missed.
class Attempts {
 public:
  Attempts(const Cache& cache, const Arguments& arguments, const Query& query, Phases& phases)
      : cache_(cache),
        arguments_(arguments),
        query_(query),
        phases_(phases),
        load_(cache, arguments.reference, query) {}

  std::optional<Obtained> load() {
    try {
      ProgramImage image = load_.read(phases_);
      count_hit(cache_, *load_.chosen());
      phases_.end("read");
      return Obtained{.stored = *load_.chosen(), .image = std::move(image)};
    } catch (const Error& error) {
      const std::optional<MissReason> reason = reason_of(error);
      if (!reason) throw;
      miss_ = *reason;
      thrown_ = std::current_exception();
      is_misuse_ = error.kind() == ErrorKind::invalid;
      // To build in its place would hide that someone has planted code.
      if (miss_.cause == MissCause::untrusted) give_up();
      return std::nullopt;
    }
  }

  std::optional<Obtained> pull_and_load(ReadThrough& remote) {
    if (cache_.settings().cache.empty() || is_package(cache_.files(), arguments_.reference)) return std::nullopt;
    phases_.end("lookup");
    bool has_pulled = false;
    {
      const InterruptGuard guard;
      has_pulled = remote.pull_for_load(arguments_.reference, load_.candidates(), query_, can_build());
    }
    phases_.end("pull");
    return has_pulled ? load() : std::nullopt;
  }

  bool can_build() const { return load_.candidates().is_model && !arguments_.require_hit && !is_misuse_; }
  const MissReason& miss() const { return miss_; }
  const std::optional<StoredVariant>& damaged() const { return load_.chosen(); }

  [[noreturn]] void give_up() const {
    count_miss(cache_, miss_);
    std::rethrow_exception(thrown_);
  }

 private:
  const Cache& cache_;
  const Arguments& arguments_;
  const Query& query_;
  Phases& phases_;
  Load load_;
  MissReason miss_;
  std::exception_ptr thrown_;
  bool is_misuse_ = false;
};

Obtained pull_or_build(const Cache& cache, const Arguments& arguments, const ProgramOptions& options,
                       const Query& query, Attempts& attempts, Phases& phases) {
  TerminalObserver observer;
  RemoteSupplier supplier(cache.settings(), std::nullopt, observer);
  if (ReadThrough* remote = supplier.remote()) {
    if (std::optional<Obtained> pulled = attempts.pull_and_load(*remote)) return std::move(*pulled);
  }
  if (!attempts.can_build()) attempts.give_up();
  if (const std::optional<pb::Parallelism>& wanted = options.parallelism) {
    // Before a long build, and not after it.
    own_rank(mesh_of(wanted->mesh()).ranks() * std::max(static_cast<int>(wanted->stages()), 1),
             quote(arguments.reference));
  }
  if (only_fills_the_store(arguments) && query.inputs.empty() && !attempts.damaged()) {
    ModelSummary model = open_build_library().summarize(cache, arguments.reference);
    if (needs_its_inputs(model, options)) return {.hit = false, .unbuilt = std::move(model)};
  }
  if (attempts.miss().cause == MissCause::corrupt) observer.warn("the stored program is damaged; building it again");
  phases.end("lookup");

  BuildJob job = job_for_miss(cache, arguments, options, query, attempts.damaged());
  job.supplier = &supplier;
  Obtained obtained = build(cache, arguments, job, observer);
  // Only now is there sure to be a store.
  obtained.hit ? count_hit(cache, obtained.stored) : count_miss(cache, attempts.miss());
  phases.end("build");
  return obtained;
}

}  // namespace

ProgramOptions options_behind(const pb::Request& request, const ProgramOptions& given,
                              std::span<const TensorView> inputs) {
  ProgramOptions options = options_of(request);
  options.bindings = given.bindings;
  for (const pb::Binding& binding : request.bindings()) {
    const auto input = std::ranges::find(inputs, binding.input(), &TensorView::name);
    if (input != inputs.end()) options.bindings.emplace(binding.input(), *input);
  }
  return options;
}

Obtained obtain_program(const Arguments& arguments, const ProgramOptions& options, std::span<const TensorView> inputs,
                        Phases& phases) {
  const Cache cache = open_cache(arguments);
  const Query query = make_query(arguments, options, inputs, phases);
  Attempts attempts(cache, arguments, query, phases);
  std::optional<Obtained> obtained = attempts.load();
  if (!obtained) obtained = pull_or_build(cache, arguments, options, query, attempts, phases);
  obtained->rank_timeout = cache.settings().rank_timeout;
  warn_if_untuned(options, obtained->stored.variant.request());
  return std::move(*obtained);
}

}  // namespace preheat::cli
