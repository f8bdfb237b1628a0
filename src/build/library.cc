#include "build/api.h"
#include "build/model_queries.h"
#include "build/variant_builder.h"
#include "cache/publish.h"

namespace preheat {
namespace {

class Library final : public BuildLibrary {
 public:
  BuildResult build(const Store& store, const BuildJob& job, BuildObserver& observer) const override {
    if (!job.tag.empty()) require_tag_name(job.tag);
    observer.progress("reading the model", 0, 0);
    const SourceModel model(store, job.model_path);
    BuildResult result;
    std::vector<StoredVariant> variants;
    for (const Target& target : job.targets) {
      result.variants.push_back(VariantBuilder(store, model, job, target, observer).build());
      variants.push_back(result.variants.back().stored);
      const WritingScope writing(observer);
      publish_external_files(store, model.files().onnx_digest(), model.onnx().external_locations());
    }
    const WritingScope writing(observer);
    result.manifest = publish_manifest(store, variants);
    if (!job.tag.empty()) set_tag(store, job.tag, result.manifest);
    return result;
  }

  ProgramImage build_in_memory(const Store& store, const BuildJob& job, BuildObserver& observer) const override {
    const SourceModel model(store, job.model_path);
    return VariantBuilder(store, model, job, job.targets.at(0), observer).build_in_memory();
  }

  ProgramOptions fit_to_inputs(const Store& store, const std::string& model_path, const ProgramOptions& options,
                               std::span<const TensorView> inputs) const override {
    return preheat::fit_to_inputs(SourceModel(store, model_path), options, inputs);
  }

  ModelSummary summarize(const Store& store, const std::string& model_path) const override {
    return preheat::summarize(SourceModel(store, model_path));
  }
};

}  // namespace
}  // namespace preheat

const preheat::BuildLibrary* preheat_build_library(const char* compiler_digest) {
  static const preheat::Library library;
  return compiler_digest == preheat::compiler_digest() ? &library : nullptr;
}
