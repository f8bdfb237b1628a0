// What libpreheat_build.so offers. The command line opens that library only when it has to build or to read a model,
// so a warm run pays for neither the compiler nor RocksDB. The two come from one build: this is no stable ABI.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cache/lookup.h"
#include "cache/model_files.h"
#include "manage/check.h"
#include "serialize/image.h"

namespace preheat {

class BuildObserver {
 public:
  virtual ~BuildObserver() = default;

  // Called often, and from any thread. `total` is 0 for a stage with nothing to count. Throwing abandons the build.
  virtual void progress(std::string_view stage, uint64_t done, uint64_t total) = 0;
  virtual void warn(const std::string& message) = 0;
  // True for as long as there are temporary files, which the build removes itself if it is abandoned.
  virtual void set_writing(bool writing) = 0;
};

// Where a build got a variant.
enum class Source { store, remote, server, compiler };

struct BuiltVariant {
  StoredVariant stored;            // held open
  std::optional<MissReason> miss;  // why it had to be built, here or by a server
  Source source = Source::store;
  int kernels_compiled = 0;
  int kernels_reused = 0;  // from the kernel cache or the remote; all of them on a hit
};

// A variant that the stores lack.
struct Wanted {
  const pb::Request& request;
  const ProgramOptions& options;
  const ModelFiles& files;
  const std::string& model_name;
  std::optional<std::string> toolchain;  // no value: any will do
};

// What a build turns to before it compiles: a remote, a server or both. Called from any thread.
class Supplier {
 public:
  virtual ~Supplier() = default;

  // Whether it builds whatever it lacks, with a toolchain of its own.
  virtual bool builds() const = 0;
  // The variant's digest, if it has one built. Nothing is fetched.
  virtual std::optional<std::string> find(const Wanted& wanted) = 0;
  // Brings the variant into the writable store.
  virtual std::optional<BuiltVariant> supply(const Wanted& wanted) = 0;

  // The keys are digests. One result for each.
  virtual std::vector<std::optional<std::string>> fetch_kernels(std::span<const std::string> keys) = 0;
  virtual void share_kernels(const std::map<std::string, std::string>& objects_by_key) = 0;
};

struct BuildJob {
  std::string model_path;
  std::vector<Target> targets;
  ProgramOptions options;
  std::string tag;
  std::string dump_folder;
  Supplier* supplier = nullptr;
};

// What a build would do for one target.
struct Surveyed {
  pb::Request request;
  Source source = Source::compiler;
  std::string digest;  // empty if it would be built
};

struct BuildResult {
  std::string manifest;
  std::vector<BuiltVariant> variants;  // one for each target
};

struct ModelSummary {
  struct Input {
    std::string name;
    std::string dtype;
    std::optional<std::vector<std::string>> axes;  // an empty one has neither size nor name; no value: unknown rank
  };
  struct Unsupported {
    std::string name;
    std::vector<std::string> nodes;
  };

  std::vector<Input> inputs;
  std::vector<Input> outputs;  // as the model declares them
  std::vector<std::string> dims;
  std::vector<std::string> inputs_to_bind;  // their values decide a shape
  std::vector<Unsupported> unsupported;
};

struct ModelIdentity {
  std::string digest;
  pb::Outline outline;
};

// One tensor of a run, beside the interpreter's.
struct TensorCheck {
  std::string tensor;
  std::string node;  // that makes it; empty for an input or a constant
  std::string op;
  double error = 0;  // relative L2; infinite where shapes, integers, infinities or NaNs differ
  double tolerance = 0;
  bool has_nan = false;  // in the interpreter

  bool differs() const { return !(error <= tolerance); }
};

// The kernels of a program that compute the same thing, and so take one schedule.
struct TunableKernel {
  std::vector<std::string> schedules;  // the default first
  std::set<uint32_t> indices;          // in the program's kernels
};

// A program for `preheat tune` to time.
struct TrialProgram {
  ProgramImage image;
  std::map<std::string, TunableKernel> kernels;  // by what they compute
  double tolerance = 0;                          // of its outputs, as in TensorCheck
};

struct WrittenModel {
  std::vector<std::string> replaced;         // initializers
  std::optional<std::string> external_data;  // its path
};

struct VerifyResult {
  CheckReport report;
  Swept repairs;
};

class BuildLibrary {
 public:
  // Throws FileError if the store cannot be written. It counts nothing.
  virtual BuildResult build(const Cache& cache, const BuildJob& job, BuildObserver& observer) const = 0;

  // One result for each target. It writes nothing.
  virtual std::vector<Surveyed> survey(const Cache& cache, const BuildJob& job, BuildObserver& observer) const = 0;

  // For the job's one target, writing nothing to the store.
  virtual ProgramImage build_in_memory(const Cache& cache, const BuildJob& job, BuildObserver& observer) const = 0;

  // For the job's one target. It adds kernels to the index, and nothing else to the store. Schedules do not change
  // the weights, so `weight_packs` may be those of another trial of the model.
  virtual TrialProgram build_trial(const Cache& cache, const BuildJob& job, const std::vector<Bytes>& weight_packs,
                                   BuildObserver& observer) const = 0;
  // As TensorCheck::error.
  virtual double relative_error(const TensorView& actual, const TensorView& expected) const = 0;
  // TuningResults::get() and put().
  virtual std::map<std::string, pb::TuningResult> recall_tuning(const Cache& cache,
                                                                std::span<const std::string> subjects,
                                                                BuildObserver& observer) const = 0;
  virtual void keep_tuning(const Cache& cache, const std::map<std::string, pb::TuningResult>& results,
                           BuildObserver& observer) const = 0;

  // Checks the inputs against the model, and adds the dims, shapes and bindings that running on them takes.
  virtual ProgramOptions fit_to_inputs(const Cache& cache, const std::string& model_path, const ProgramOptions& options,
                                       std::span<const TensorView> inputs) const = 0;

  virtual ModelSummary summarize(const Cache& cache, const std::string& model_path) const = 0;
  virtual ModelIdentity identify(const Cache& cache, const std::string& model_path) const = 0;

  // Writes a copy of the model whose initializers have these values. Those of an optimizer are left out.
  virtual WrittenModel set_weights(const Cache& cache, const std::string& model_path,
                                   std::span<const TensorView> weights, const std::string& output_path) const = 0;

  // Every tensor that `kept` may name and something reads.
  virtual std::set<std::string> inner_tensors(const Cache& cache, const std::string& model_path) const = 0;
  // Interprets the job's model, and compares `outputs` with that. The results are in the order of the model's nodes.
  virtual std::vector<TensorCheck> compare(const Cache& cache, const BuildJob& job, std::span<const TensorView> inputs,
                                           std::span<const TensorView> outputs) const = 0;

  // Nothing if this machine has no toolchain for the request.
  virtual std::optional<std::string> toolchain_identity(const Cache& cache, const pb::Request& request) const = 0;

  // Compiles and links an empty kernel, and returns the toolchain's identity. Throws, with the fix, if that fails.
  virtual std::string try_toolchain(const Cache& cache, const Target& target) const = 0;

  // check_store() with the plan verifier, and the index.
  virtual VerifyResult verify(const Store& store, bool repair, BuildObserver& observer) const = 0;

 protected:
  ~BuildLibrary() = default;
};

}  // namespace preheat

// The library's only symbol. Null unless `compiler_digest` is the library's own.
extern "C" const preheat::BuildLibrary* preheat_build_library(const char* compiler_digest);
