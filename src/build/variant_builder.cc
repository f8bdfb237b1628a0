#include "build/variant_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/libraries.h"
#include "base/parallel.h"
#include "build/kernel_objects.h"
#include "build/model_queries.h"
#include "build/rank_programs.h"
#include "build/request_toolchain.h"
#include "cache/admission.h"
#include "cache/load.h"
#include "cache/lock.h"
#include "cache/publish.h"
#include "ir/text.h"
#include "plan/plan.h"
#include "serialize/format.h"
#include "serialize/ranks.h"
#include "toolchain/assemble.h"
#include "training/step.h"

namespace preheat {
namespace {

// Keys share a bounded set of lock files, since none is ever removed.
constexpr size_t kLockNameDigits = 3;

DumpFunction dump_into(const std::string& folder) {
  return [folder](const std::string& file_name, const std::string& text) {
    try {
      const std::string path = folder + "/" + file_name;
      make_folders(user_file_system(), folder_of(path));
      write_file(user_file_system(), path, text);
    } catch (const FileError& error) {
      fail(ErrorKind::invalid, "{}; give --dump-ir a folder that can be written", error.what());
    }
  };
}

// Stored ranks that do not match are damaged; ones that were just made are our mistake.
void verify_own_ranks(std::span<const Compilation> stages) {
  std::vector<pb::Program> programs;
  for (const Compilation& stage : stages) programs.push_back(stage.program);
  try {
    verify_ranks(programs);
  } catch (const Error& error) {
    fail_internal(error.what());
  }
}

// One rank of each stage has them all.
int count_kernels(const StoredVariant& stored) {
  const int ranks = stored.variant.programs_size();
  const int per_stage = std::max<int>(ranks / std::max(stored.variant.request().parallelism().stages(), 1U), 1);
  std::set<int> stages;
  std::set<std::string> names;
  for (const int rank : ranks_at_hand(stored)) {
    if (!stages.insert(rank / per_stage).second) continue;
    const pb::Program program = read_program(stored, rank);
    for (const pb::Kernel& kernel : program.kernels()) {
      if (has_code(kernel)) names.insert(kernel.name());
    }
  }
  return static_cast<int>(names.size());
}

}  // namespace

VariantBuilder::VariantBuilder(const Cache& cache, const SourceModel& model, const BuildJob& job, const Target& target,
                               BuildObserver& observer)
    : cache_(cache),
      model_(model),
      job_(job),
      observer_(observer),
      request_(make_request(model.files().digest(), target, job.options)),
      key_(key_of(request_)) {}

BuiltVariant VariantBuilder::build() {
  if (std::optional<BuiltVariant> found = find_stored()) {
    if (!job_.dump_folder.empty()) compile_stages(import_job());
    return *found;
  }
  // A bad model or a missing toolchain is refused before the store is touched.
  parallel::Job job = import_job();
  if (std::optional<BuiltVariant> supplied = ask_supplier()) {
    if (!job_.dump_folder.empty()) compile_stages(std::move(job));
    return *supplied;
  }
  toolchain();

  const Store store = cache_.writable();
  if (cache_.settings().shared && !store.exists()) share_store(store);
  const auto waited_from = std::chrono::steady_clock::now();
  const StoreLock lock(store, key_.substr(0, kLockNameDigits), [&] { report("waiting for another build"); });
  started_ += std::chrono::steady_clock::now() - waited_from;
  if (std::optional<BuiltVariant> found = find_stored()) {
    if (!job_.dump_folder.empty()) compile_stages(std::move(job));
    return *found;
  }
  return compile_and_publish(store, std::move(job));
}

Surveyed VariantBuilder::survey() {
  if (const std::optional<BuiltVariant> found = find_stored()) return {request_, Source::store, found->stored.digest};
  const std::optional<std::string> digest = job_.supplier != nullptr ? job_.supplier->find(wanted()) : std::nullopt;
  return {request_, digest ? Source::remote : Source::compiler, digest.value_or("")};
}

ProgramImage VariantBuilder::build_in_memory() {
  Compilation compilation = std::move(compile_stages(import_for_one_rank(
      "ranks start from an entry in a store, and this store cannot be written; name one that can with --cache"))[0]);
  const WritingScope writing(observer_);
  report("compiling kernels");
  return assemble(std::move(compilation), toolchain());
}

TrialProgram VariantBuilder::build_trial(const std::vector<Bytes>& weight_packs) {
  parallel::Job job = import_for_one_rank("tuning times a program on one device; leave out --mesh and --stages");
  TrialProgram trial = {.tolerance = tolerance_for(job.stages[0].graph, job_.options)};
  Compilation compilation = std::move(compile_stages(std::move(job))[0]);
  for (const auto& [key, tunable] : compilation.tunables) trial.kernels[key] = {tunable.schedules, tunable.kernels};

  const Store store = cache_.writable();
  const WritingScope writing(observer_);
  if (cache_.settings().shared && !store.exists()) share_store(store);
  BuiltVariant counts;
  const std::vector<std::string> objects = compile_kernels(store, compilation, counts);
  report("linking");
  trial.image = assemble(std::move(compilation), toolchain(), objects, weight_packs);
  return trial;
}

void VariantBuilder::report(std::string_view stage, uint64_t done, uint64_t total) const {
  observer_.progress(fmt::format("{}: {}", request_.target(), stage), done, total);
}

const Toolchain& VariantBuilder::toolchain() {
  if (!toolchain_) toolchain_ = open_toolchain_for(request_, cache_.settings().nvrtc);
  return *toolchain_;
}

std::optional<std::string> VariantBuilder::wanted_toolchain() {
  if (job_.supplier != nullptr && job_.supplier->builds()) return std::nullopt;
  try {
    return toolchain().identity();
  } catch (const NoToolchain&) {
    return std::nullopt;
  }
}

Wanted VariantBuilder::wanted() { return {request_, job_.options, model_.files(), model_.name(), wanted_toolchain()}; }

// A look-up takes the first store that has the key, so that is the one that must have it right.
std::optional<BuiltVariant> VariantBuilder::find_stored() {
  report("looking in the store");
  unusable_.reset();
  try {
    for (const Store& store : cache_.stores()) {
      const std::optional<StoredVariant> stored = store.read_variant_for(request_.model(), key_);
      if (!stored) continue;
      StoredVariant held = hold_open(admit(cache_, *stored), cache_.settings().verify);
      const std::string& built_with = stored->variant.toolchain();
      if (const std::string at_hand = wanted_toolchain().value_or(built_with); at_hand != built_with) {
        unusable_ = {MissCause::changed, stored->digest, {{"toolchain", built_with, at_hand}}};
        break;
      }
      const int kernels = count_kernels(held);
      return BuiltVariant{.stored = std::move(held), .kernels_reused = kernels};
    }
  } catch (const Error& error) {
    unusable_ = reason_of(error);
    // Only a builder with a key can put a trusted variant in the place of one that is not.
    const bool can_replace =
        unusable_ && unusable_->cause == MissCause::untrusted && !cache_.settings().sign_key.empty();
    const bool is_incomplete =
        unusable_ && (unusable_->cause == MissCause::corrupt || unusable_->cause == MissCause::absent);
    if (!can_replace && !is_incomplete) throw;
  }
  return std::nullopt;
}

std::optional<BuiltVariant> VariantBuilder::ask_supplier() {
  if (job_.supplier == nullptr) return std::nullopt;
  const Wanted asked = wanted();
  const WritingScope writing(observer_);
  std::optional<BuiltVariant> supplied = job_.supplier->supply(asked);
  if (supplied && !supplied->miss) supplied->kernels_reused = count_kernels(supplied->stored);
  return supplied;
}

std::string VariantBuilder::dump_folder() const {
  if (job_.dump_folder.empty() || job_.targets.size() == 1) return job_.dump_folder;
  std::string name = request_.target();
  std::ranges::replace(name, ':', '-');
  return job_.dump_folder + "/" + name;
}

parallel::Job VariantBuilder::import_job() const {
  report("importing");
  if (!request_.has_parallelism() && request_.training().empty()) {
    parallel::Job job;
    job.stages.push_back({model_.import(request_, job_.options.bindings)});
    return job;
  }
  Names names;
  const Graph graph = model_.import(request_, job_.options.bindings, &names);
  report(request_.training().empty() ? "partitioning" : "differentiating");
  const auto dump = [&](std::string_view pass, const Graph& result) {
    if (!job_.dump_folder.empty()) dump_into(dump_folder())(fmt::format("{}.txt", pass), to_text(result));
  };
  const parallel::Options options = parallel_options(request_);
  parallel::Job job =
      request_.training().empty()
          ? parallel::parallelize(graph, names, options, dump)
          : training::make_step(graph, names, training::parse_settings(request_.training()), options, dump);
  for (const std::string& warning : job.warnings) observer_.warn(warning);
  return job;
}

parallel::Job VariantBuilder::import_for_one_rank(std::string_view refusal) const {
  parallel::Job job = import_job();
  if (job.stages[0].graph.mesh.ranks() > 1) fail(ErrorKind::invalid, "{}", refusal);
  return job;
}

std::vector<Compilation> VariantBuilder::compile_stages(parallel::Job job) const {
  report("optimising and planning");
  const pb::Parallelism& parallelism = request_.parallelism();
  const CompileOptions options = {
      .target = parse_target(request_.target()),
      .precision = parse_precision(request_.precision()),
      .streams = static_cast<int>(request_.streams()),
      .host_level = host_kernel_level(),
      .calls_cublaslt = std::ranges::count(request_.libraries(), kCublasLt) != 0,
      .schedules = schedules_of(request_),
      .bucket_bytes = parallelism.has_bucket_bytes() ? parallelism.bucket_bytes() : kDefaultBucketBytes,
      .bucket_ends = {parallelism.bucket_ends().begin(), parallelism.bucket_ends().end()},
      .keeps_order = job.keeps_order};
  std::vector<Compilation> stages(job.stages.size());
  parallel_for(stages.size(), [&](size_t i) {
    const std::string folder = dump_folder() + (stages.size() > 1 ? fmt::format("/stage-{}", i) : "");
    stages[i] =
        compile(std::move(job.stages[i].graph), options, job_.dump_folder.empty() ? DumpFunction() : dump_into(folder));
    describe_pipeline(job.stages[i], stages[i].program);
  });
  if (!stages[0].program.mesh().empty()) verify_own_ranks(stages);
  report_unused_tuning(stages);
  return stages;
}

// A file may serve many models, so records of other kernels are worth a word only where there are no others.
void VariantBuilder::report_unused_tuning(std::span<const Compilation> stages) const {
  std::map<std::string, Tunable> tunables;
  for (const Compilation& stage : stages) tunables.insert(stage.tunables.begin(), stage.tunables.end());
  bool any_applies = request_.tuning().empty();
  for (const pb::TuningRecord& record : request_.tuning()) {
    const auto found = tunables.find(record.kernel());
    if (found == tunables.end()) continue;
    any_applies = true;
    const std::vector<std::string>& offered = found->second.schedules;
    if (std::ranges::count(offered, record.schedule()) > 0) continue;
    observer_.warn(
        fmt::format("--tuning: the schedule {} is not offered for {} on {}, which keeps its default; tune "
                    "again, or name one of: {}",
                    quote(record.schedule()), quote(record.kernel()), request_.target(), fmt::join(offered, ", ")));
  }
  if (any_applies) return;
  observer_.warn(
      fmt::format("--tuning: no record for {} is of a kernel of this program; tune this model, with the "
                  "same --dim and --precision",
                  request_.target()));
}

std::vector<std::string> VariantBuilder::compile_kernels(const Store& store, const Compilation& compilation,
                                                         BuiltVariant& built) {
  const auto progress = [&](uint64_t done, uint64_t total) { report("compiling kernels", done, total); };
  KernelObjects found = obtain_kernel_objects(store, toolchain(), compilation, job_.supplier, progress,
                                              [&](const std::string& message) { observer_.warn(message); });
  built.kernels_compiled = found.compiled;
  built.kernels_reused = static_cast<int>(found.objects.size()) - found.compiled;
  return std::move(found.objects);
}

void VariantBuilder::write_code(std::span<Compilation> stages, Transaction& transaction, BuiltVariant& built) {
  const Compilation all = merge_kernels(stages);
  const std::vector<std::string> compiled = compile_kernels(transaction.store(), all, built);
  std::map<std::string_view, const std::string*> by_name;
  for (int i = 0; i < std::ssize(compiled); ++i) by_name[all.program.kernels(i).name()] = &compiled[i];

  report("linking");
  // Linking for CUDA also fills in the program, and takes no time.
  const bool is_cpu = parse_target(request_.target()).device == DeviceKind::cpu;
  std::map<std::set<std::string>, pb::Blob> linked;
  for (Compilation& stage : stages) {
    std::set<std::string> names;
    std::vector<std::string> objects;
    for (int i = 0; i < std::ssize(stage.sources); ++i)
      objects.push_back(*by_name.at(*names.insert(stage.program.kernels(i).name()).first));
    if (!is_cpu || !linked.contains(names))
      linked[names] = transaction.add_blob(toolchain().link(objects, stage.program));
    *stage.program.mutable_code() = linked.at(names);
    stage.program.set_format_version(kFormatVersion);
  }
}

pb::Variant VariantBuilder::describe_variant(Transaction& transaction) {
  pb::Variant variant;
  *variant.mutable_request() = request_;
  variant.set_toolchain(toolchain().identity());
  for (pb::InputShape& shape : model_.signature(request_)) *variant.add_inputs() = std::move(shape);
  *variant.mutable_outline() = transaction.add_blob(model_.outline().SerializeAsString());
  for (const std::string& location : model_.onnx().external_locations()) {
    variant.mutable_external()->add_locations(location);
    variant.mutable_external()->set_onnx(model_.files().onnx_digest());
  }
  return variant;
}

BuiltVariant VariantBuilder::compile_and_publish(const Store& store, parallel::Job job) {
  BuiltVariant built = {.miss = unusable_ ? *unusable_ : explain_absence(cache_, request_), .source = Source::compiler};
  const std::string strategy = job.strategy;
  std::vector<Compilation> stages = compile_stages(std::move(job));

  const WritingScope writing(observer_);
  Transaction transaction(store, [&] { report("waiting for the store"); });
  write_code(stages, transaction, built);
  const std::vector<pb::Program> ranks = write_ranks(stages, transaction, [&](uint64_t done, uint64_t total) {
    report("writing weights (MiB)", done >> 20, total >> 20);
  });

  report("publishing");
  pb::Variant variant = describe_variant(transaction);
  variant.set_strategy(strategy);
  model_.files().confirm_unchanged(Memo(store));
  pb::Entry entry;
  entry.set_model_name(model_.name());
  entry.set_build_milliseconds((std::chrono::steady_clock::now() - started_) / std::chrono::milliseconds(1));
  built.stored = publish_variant(transaction, ranks, std::move(variant), std::move(entry));
  return built;
}

}  // namespace preheat
