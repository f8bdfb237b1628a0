#include "loader/model.h"

#include "base/error.h"
#include "base/launcher.h"
#include "base/target.h"
#include "cpu/cpu_program.h"
#include "cuda/cuda_program.h"
#include "loader/execution.h"
#include "loader/ranks.h"
#include "loader/signature.h"
#include "ranks/job.h"
#include "serialize/ranks.h"
#include "serialize/validate.h"

namespace preheat {
namespace {

void load_on_device(Model::Impl& model, int device, Phases& phases) {
  if (parse_target(model.image.program.target()).device == DeviceKind::cuda) {
    std::vector<const LoadedProgram*> lending;
    for (const auto& lender : model.lenders) lending.push_back(lender->loaded.get());
    model.loaded = load_on_cuda(model.image, choose_gpu(model.image.program, device), phases, lending);
    std::vector<Bytes>& packs = model.image.weight_packs;
    const std::vector<bool> is_kept = packs_with_initial_values(model.image.program, packs.size());
    for (size_t i = 0; i < packs.size(); ++i) {
      if (!is_kept[i]) packs[i] = {};
    }
  } else {
    model.loaded = load_on_cpu(model.image, phases);
  }
  model.image.code = {};
}

}  // namespace

std::shared_ptr<const Model::Impl> load_impl(ProgramImage image, int device, int64_t rank_timeout, Phases& phases,
                                             std::vector<std::shared_ptr<const Model::Impl>> lenders) {
  validate_image(image);
  auto model = std::make_shared<Model::Impl>();
  model->lenders = std::move(lenders);
  model->image = std::move(image);
  model->signature = describe_signature(model->image.program);
  if (mesh_of(model->image.program).ranks() == 1) {
    load_on_device(*model, device, phases);
  } else {
    load_as_rank(*model, rank_timeout, phases, [&] { load_on_device(*model, device, phases); });
  }
  return model;
}

Model load_image(ProgramImage image, int device, Phases& phases) {
  return Model(load_impl(std::move(image), device, kDefaultRankTimeout, phases));
}

std::vector<LaunchTime> trace_run(const Model::Impl& model, int threads, std::span<const TensorView> inputs) {
  Binder binder(model.image.program);
  States states(model.image.program);
  const std::unique_ptr<Executor> executor = model.loaded->make_executor({.threads = threads, .use_graph = false});
  TrainedTensors trained(model.image, *executor);
  std::vector<LaunchTime> timeline;
  std::optional<MpiJob::Turn> turn;
  if (model.job != nullptr) turn.emplace(*model.job);
  for (int run = 0; run < 2; ++run) {
    timeline.clear();
    Call call = turn ? bind_as_rank(model, binder, inputs, {}, {}) : binder.bind(inputs);
    call.timeline = &timeline;
    states.load(binder, call, *executor);
    trained.begin_step();
    executor->run(call);
    trained.end_step();
  }
  return timeline;
}

Model load_image(ProgramImage image, int device) {
  Phases unused;
  return load_image(std::move(image), device, unused);
}

Model::Model(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

const std::string& Model::target() const { return impl_->image.program.target(); }
const std::vector<TensorInfo>& Model::inputs() const { return impl_->signature.inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->signature.outputs; }
const std::vector<TensorInfo>& Model::states() const { return impl_->signature.states; }
bool Model::trains() const { return impl_->signature.trains; }

struct Context::Impl : Execution {
  using Execution::Execution;
};

Context::Context(const Model& model, const ContextOptions& options)
    : impl_(std::make_unique<Impl>(model.impl_, ExecutorOptions{options.threads, options.use_graph})) {}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

std::span<const TensorView> Context::run(std::span<const TensorView> inputs) { return impl_->run(inputs); }

void Context::reset() { impl_->reset(); }

std::span<const TensorView> Context::read_states() { return impl_->read_states(); }

int64_t Context::steps() const { return impl_->trained().steps(); }

void Context::save_state(const std::string& path) { impl_->save(path, Saved::everything); }

void Context::restore_state(const std::string& path) { impl_->restore(path); }

void Context::export_weights(const std::string& path) { impl_->save(path, Saved::weights); }

}  // namespace preheat
