#include "loader/model.h"

#include "base/error.h"
#include "base/target.h"
#include "cpu/cpu_program.h"
#include "cuda/cuda_program.h"
#include "loader/binder.h"
#include "loader/signature.h"
#include "serialize/validate.h"

namespace preheat {
namespace {

constexpr int kMostThreads = 4096;

}  // namespace

struct Model::Impl {
  ProgramImage image;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::unique_ptr<LoadedProgram> loaded;
};

Model load_image(ProgramImage image, int device, Phases& phases) {
  validate_image(image);
  auto model = std::make_shared<Model::Impl>();
  model->image = std::move(image);
  model->inputs = describe_inputs(model->image.program);
  model->outputs = describe_outputs(model->image.program);
  if (parse_target(model->image.program.target()).device == DeviceKind::cuda) {
    model->loaded = load_on_cuda(model->image, device, phases);
    model->image.weight_packs.clear();
  } else {
    model->loaded = load_on_cpu(model->image, phases);
  }
  model->image.code = {};
  return Model(std::move(model));
}

Model load_image(ProgramImage image, int device) {
  Phases unused;
  return load_image(std::move(image), device, unused);
}

Model::Model(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

const std::string& Model::target() const { return impl_->image.program.target(); }
const std::vector<TensorInfo>& Model::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->outputs; }

struct Context::Impl {
  std::shared_ptr<const Model::Impl> model;
  Binder binder;
  std::unique_ptr<Executor> executor;
  std::vector<TensorView> outputs;
};

Context::Context(const Model& model, const ContextOptions& options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail(ErrorKind::invalid, "cannot use {} threads; ask for 1 to {}, or 0 for as many as there are CPUs",
         options.threads, kMostThreads);
  }
  const Model::Impl& shared = *model.impl_;
  impl_ =
      std::make_unique<Impl>(Impl{model.impl_, Binder(shared.image.program), shared.loaded->make_executor(options)});
  for (const TensorInfo& output : shared.outputs) {
    impl_->outputs.push_back({output.name, output.dtype, std::vector<int64_t>(output.shape.size())});
  }
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

std::span<const TensorView> Context::run(std::span<const TensorView> inputs) {
  impl_->executor->run(impl_->binder.bind(inputs));
  impl_->binder.shape_outputs(impl_->outputs);
  for (size_t i = 0; i < impl_->outputs.size(); ++i) impl_->outputs[i].data = impl_->executor->output(i);
  return impl_->outputs;
}

}  // namespace preheat
