#pragma once

#include <chrono>
#include <memory>

#include "build/api.h"
#include "build/source_model.h"
#include "cache/transaction.h"
#include "compile.h"
#include "parallel/parallelize.h"
#include "toolchain/toolchain.h"

namespace preheat {

// Tells the observer that there may be temporary files while this lives.
class WritingScope {
 public:
  explicit WritingScope(BuildObserver& observer) : observer_(observer) { observer_.set_writing(true); }
  WritingScope(const WritingScope&) = delete;
  WritingScope& operator=(const WritingScope&) = delete;
  ~WritingScope() { observer_.set_writing(false); }

 private:
  BuildObserver& observer_;
};

// Takes one request to an entry in the store.
class VariantBuilder {
 public:
  VariantBuilder(const Cache& cache, const SourceModel& model, const BuildJob& job, const Target& target,
                 BuildObserver& observer);

  BuiltVariant build();
  Surveyed survey();
  ProgramImage build_in_memory();
  TrialProgram build_trial(const std::vector<Bytes>& weight_packs);

 private:
  void report(std::string_view stage, uint64_t done = 0, uint64_t total = 0) const;
  const Toolchain& toolchain();
  // No value where a variant from any toolchain will do.
  std::optional<std::string> wanted_toolchain();

  Wanted wanted();
  std::optional<BuiltVariant> find_stored();
  std::optional<BuiltVariant> ask_supplier();
  std::string dump_folder() const;
  // A model for one device is a job of one stage.
  parallel::Job import_job() const;
  // For what has no room for a program for each rank.
  parallel::Job import_for_one_rank(std::string_view refusal) const;
  std::vector<Compilation> compile_stages(parallel::Job job) const;
  void report_unused_tuning(std::span<const Compilation> stages) const;
  std::vector<std::string> compile_kernels(const Store& store, const Compilation& compilation, BuiltVariant& built);
  void write_code(std::span<Compilation> stages, Transaction& transaction, BuiltVariant& built);
  pb::Variant describe_variant(Transaction& transaction);
  BuiltVariant compile_and_publish(const Store& store, parallel::Job job);

  const Cache& cache_;
  const SourceModel& model_;
  const BuildJob& job_;
  BuildObserver& observer_;
  const pb::Request request_;
  const std::string key_;
  std::optional<MissReason> unusable_;    // why the stored variant for the key will not do
  std::unique_ptr<Toolchain> toolchain_;  // opened on first use
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

}  // namespace preheat
