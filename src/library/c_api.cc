#include <cstring>

#include "base/error.h"
#include "preheat/preheat_c.h"
#include "session/runner.h"

namespace preheat {
namespace {

thread_local std::string last_error;

preheat_status guarded(const auto& work) {
  try {
    work();
    return PREHEAT_OK;
  } catch (const std::exception& error) {
    last_error = dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
    const auto* ours = dynamic_cast<const Error*>(&error);
    return ours != nullptr ? static_cast<preheat_status>(ours->kind()) : PREHEAT_FAILED;
  }
}

void require_given(const void* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorKind::invalid, "the argument `{}` is NULL", name);
}

LoadOptions read_options(const preheat_load_options* given) {
  if (given == nullptr) return {};
  if (given->size != sizeof(*given)) {
    fail(ErrorKind::invalid,
         "the options' `size` is {}; set it to sizeof(preheat_load_options) of a header no newer than this library",
         given->size);
  }
  const auto text = [](const char* value) { return value != nullptr ? value : ""; };
  return {.cache = text(given->cache),
          .target = text(given->target),
          .precision = text(given->precision),
          .device = given->device};
}

class Descriptions {
 public:
  explicit Descriptions(std::vector<TensorInfo> tensors) : tensors_(std::move(tensors)), sizes_(tensors_.size()) {
    for (const TensorInfo& tensor : tensors_) {
      std::vector<int64_t>& sizes = sizes_[infos_.size()];
      for (const Axis& axis : tensor.shape) sizes.push_back(axis.range.min);
      for (const Axis& axis : tensor.shape) sizes.push_back(axis.range.max);
      const size_t rank = tensor.shape.size();
      infos_.push_back({tensor.name.c_str(), to_dlpack(tensor.dtype), rank, sizes.data(), sizes.data() + rank});
    }
  }
  Descriptions(const Descriptions&) = delete;

  size_t size() const { return infos_.size(); }
  const preheat_tensor_info* at(size_t index) const { return index < infos_.size() ? &infos_[index] : nullptr; }

 private:
  const std::vector<TensorInfo> tensors_;
  std::vector<std::vector<int64_t>> sizes_;
  std::vector<preheat_tensor_info> infos_;
};

}  // namespace
}  // namespace preheat

using namespace preheat;

struct preheat_model {
  std::shared_ptr<VariantSet> variants;
  Descriptions inputs{variants->signature().inputs};
  Descriptions outputs{variants->signature().outputs};
};

struct preheat_context {
  Runner runner;
  size_t output_count = 0;
  std::vector<ForeignTensor> inputs;
};

const char* preheat_last_error(void) { return last_error.c_str(); }

preheat_status preheat_load(const char* reference, const preheat_load_options* options, preheat_model** model) {
  return guarded([&] {
    require_given(model, "model");
    *model = nullptr;
    require_given(reference, "reference");
    *model = new preheat_model{std::make_shared<VariantSet>(reference, VariantSetOptions{read_options(options)})};
  });
}

void preheat_model_free(preheat_model* model) { delete model; }

const char* preheat_model_target(const preheat_model* model) { return model->variants->first()->target().c_str(); }

const preheat_tensor_info* preheat_model_input(const preheat_model* model, size_t index) {
  return model->inputs.at(index);
}

const preheat_tensor_info* preheat_model_output(const preheat_model* model, size_t index) {
  return model->outputs.at(index);
}

size_t preheat_model_arena_bytes(const preheat_model* model) { return model->variants->arena_bytes(); }

preheat_status preheat_context_create(const preheat_model* model, int threads, const DLTensor* arena,
                                      preheat_context** context) {
  return guarded([&] {
    require_given(context, "context");
    *context = nullptr;
    require_given(model, "model");
    const auto memory = arena != nullptr ? std::optional(from_dlpack("arena", *arena)) : std::nullopt;
    *context = new preheat_context{Runner(model->variants, threads, memory), model->outputs.size()};
  });
}

void preheat_context_free(preheat_context* context) { delete context; }

void preheat_context_reset(preheat_context* context) { context->runner.reset(); }

int64_t preheat_context_steps(preheat_context* context) { return context->runner.steps(); }

preheat_status preheat_context_save_state(preheat_context* context, const char* path) {
  return guarded([&] {
    require_given(context, "context");
    require_given(path, "path");
    context->runner.save(path, Saved::everything);
  });
}

preheat_status preheat_context_restore_state(preheat_context* context, const char* path) {
  return guarded([&] {
    require_given(context, "context");
    require_given(path, "path");
    context->runner.restore(path);
  });
}

preheat_status preheat_context_export_weights(preheat_context* context, const char* path) {
  return guarded([&] {
    require_given(context, "context");
    require_given(path, "path");
    context->runner.save(path, Saved::weights);
  });
}

preheat_status preheat_run(preheat_context* context, const char* const* names, const DLTensor* inputs,
                           size_t input_count, DLManagedTensor** outputs, size_t output_count, void* cuda_stream) {
  return guarded([&] {
    require_given(context, "context");
    if (output_count != context->output_count) {
      fail(ErrorKind::invalid, "`output_count` is {}, and the model has {}", output_count, context->output_count);
    }
    if (output_count > 0) require_given(outputs, "outputs");
    std::fill_n(outputs, output_count, nullptr);
    context->inputs.clear();
    for (size_t i = 0; i < input_count; ++i) {
      require_given(inputs, "inputs");
      require_given(names != nullptr ? names[i] : nullptr, "names");
      context->inputs.push_back(from_dlpack(names[i], inputs[i]));
    }
    for (OwnedTensor& result : context->runner.run(context->inputs, cuda_stream))
      *outputs++ = to_dlpack(std::move(result));
  });
}
