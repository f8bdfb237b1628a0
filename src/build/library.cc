#include "build/api.h"
#include "build/model_queries.h"
#include "build/request_toolchain.h"
#include "build/set_weights.h"
#include "build/variant_builder.h"
#include "cache/admission.h"
#include "cache/publish.h"
#include "index/kernel_cache.h"
#include "index/tuning_results.h"
#include "manage/gc.h"
#include "plan/plan.h"

namespace preheat {
namespace {

TuningResults tuning_results(const Cache& cache, BuildObserver& observer) {
  return {cache.writable(), [&observer](const std::string& message) { observer.warn(message); }};
}

class Library final : public BuildLibrary {
 public:
  BuildResult build(const Cache& cache, const BuildJob& job, BuildObserver& observer) const override {
    if (!job.tag.empty()) require_tag_name(job.tag);
    const Signer signer(cache.settings());
    const Store store = cache.writable();
    observer.progress("reading the model", 0, 0);
    const SourceModel model(cache, job.model_path);
    if (cache.settings().shared && store.exists()) share_store(store);
    BuildResult result;
    std::vector<StoredVariant> variants;
    for (const Target& target : job.targets) {
      result.variants.push_back(VariantBuilder(cache, model, job, target, observer).build());
      variants.push_back(result.variants.back().stored);
    }
    {
      const WritingScope writing(observer);
      if (cache.settings().shared && !store.exists()) share_store(store);
      result.manifest = publish_set(store, variants,
                                    {.tag = job.tag,
                                     .while_working = [&] { observer.progress("publishing", 0, 0); },
                                     .signatures = sign_set(signer, variants, job.tag)});
    }
    observer.progress("keeping the size limit", 0, 0);
    keep_size_limit(cache, variants, [&](const std::string& message) { observer.warn(message); });
    return result;
  }

  std::vector<Surveyed> survey(const Cache& cache, const BuildJob& job, BuildObserver& observer) const override {
    const SourceModel model(cache, job.model_path);
    std::vector<Surveyed> surveyed;
    for (const Target& target : job.targets) {
      surveyed.push_back(VariantBuilder(cache, model, job, target, observer).survey());
    }
    return surveyed;
  }

  ProgramImage build_in_memory(const Cache& cache, const BuildJob& job, BuildObserver& observer) const override {
    const SourceModel model(cache, job.model_path);
    return VariantBuilder(cache, model, job, job.targets.at(0), observer).build_in_memory();
  }

  TrialProgram build_trial(const Cache& cache, const BuildJob& job, const std::vector<Bytes>& weight_packs,
                           BuildObserver& observer) const override {
    const SourceModel model(cache, job.model_path);
    return VariantBuilder(cache, model, job, job.targets.at(0), observer).build_trial(weight_packs);
  }

  double relative_error(const TensorView& actual, const TensorView& expected) const override {
    return preheat::relative_error(actual, expected);
  }

  TuningResults::BySubject recall_tuning(const Cache& cache, std::span<const std::string> subjects,
                                         BuildObserver& observer) const override {
    return tuning_results(cache, observer).get(subjects);
  }

  void keep_tuning(const Cache& cache, const TuningResults::BySubject& results,
                   BuildObserver& observer) const override {
    const WritingScope writing(observer);
    tuning_results(cache, observer).put(results);
  }

  ProgramOptions fit_to_inputs(const Cache& cache, const std::string& model_path, const ProgramOptions& options,
                               std::span<const TensorView> inputs) const override {
    return preheat::fit_to_inputs(SourceModel(cache, model_path), options, inputs);
  }

  ModelSummary summarize(const Cache& cache, const std::string& model_path) const override {
    return preheat::summarize(SourceModel(cache, model_path));
  }

  ModelIdentity identify(const Cache& cache, const std::string& model_path) const override {
    const SourceModel model(cache, model_path);
    return {model.files().digest(), model.outline()};
  }

  WrittenModel set_weights(const Cache& cache, const std::string& model_path, std::span<const TensorView> weights,
                           const std::string& output_path) const override {
    return preheat::set_weights(cache, model_path, weights, output_path);
  }

  std::set<std::string> inner_tensors(const Cache& cache, const std::string& model_path) const override {
    std::set<std::string> names;
    for (const InnerTensor& tensor : SourceModel(cache, model_path).onnx().inner_tensors()) names.insert(tensor.name);
    return names;
  }

  std::vector<TensorCheck> compare(const Cache& cache, const BuildJob& job, std::span<const TensorView> inputs,
                                   std::span<const TensorView> outputs) const override {
    return preheat::compare(SourceModel(cache, job.model_path), job.options, inputs, outputs);
  }

  std::optional<std::string> toolchain_identity(const Cache& cache, const pb::Request& request) const override {
    try {
      return open_toolchain_for(request, cache.settings().nvrtc)->identity();
    } catch (const NoToolchain&) {
      return std::nullopt;
    }
  }

  std::string try_toolchain(const Cache& cache, const Target& target) const override {
    const std::unique_ptr<Toolchain> toolchain = open_toolchain(target, cache.settings().nvrtc);
    pb::Program empty;
    target.device == DeviceKind::cuda ? toolchain->compile("extern \"C\" __global__ void nothing() {}")
                                      : toolchain->link({}, empty);
    return toolchain->identity();
  }

  VerifyResult verify(const Store& store, bool repair, BuildObserver& observer) const override {
    const CheckHooks hooks = {[](const ProgramImage& image) { verify_plan(image.program); }, verify_ranks,
                              [&](uint64_t done, uint64_t total) { observer.progress("hashing blobs", done, total); }};
    VerifyResult result = {check_store(store, hooks)};
    if (!store.exists()) return result;
    const KernelCache kernels(store, [&](const std::string& message) { observer.warn(message); });
    if (const std::optional<std::string> problem = kernels.check()) {
      result.report.damage.push_back({store.index_folder(), "the index is damaged: " + *problem});
    }
    if (repair) {
      result.repairs = repair_store(store, result.report, hooks);
      kernels.rebuild();
    }
    return result;
  }
};

}  // namespace
}  // namespace preheat

const preheat::BuildLibrary* preheat_build_library(const char* compiler_digest) {
  static const preheat::Library library;
  return compiler_digest == preheat::compiler_digest() ? &library : nullptr;
}
