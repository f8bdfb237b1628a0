#include "loader/model.h"

#include "base/error.h"
#include "base/target.h"
#include "cpu/cpu_program.h"
#include "cuda/cuda_program.h"
#include "loader/binder.h"
#include "loader/signature.h"
#include "loader/states.h"
#include "serialize/validate.h"

namespace preheat {
namespace {

constexpr int kMostThreads = 4096;

}  // namespace

struct Model::Impl {
  ProgramImage image;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> states;
  std::vector<int> output_indices;  // in the program, which also counts the states
  std::unique_ptr<LoadedProgram> loaded;
};

namespace {

void describe_signature(Model::Impl& model) {
  const pb::Program& program = model.image.program;
  const std::vector<TensorInfo> inputs = describe_inputs(program);
  const std::vector<TensorInfo> outputs = describe_outputs(program);
  std::vector<bool> is_state_input(inputs.size());
  std::vector<bool> is_state_output(outputs.size());
  for (const pb::State& state : program.states()) {
    model.states.push_back(inputs[state.input()]);
    is_state_input[state.input()] = is_state_output[state.output()] = true;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_state_input[i]) model.inputs.push_back(inputs[i]);
  }
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (is_state_output[i]) continue;
    model.outputs.push_back(outputs[i]);
    model.output_indices.push_back(i);
  }
}

}  // namespace

std::shared_ptr<const Model::Impl> load_impl(ProgramImage image, int device, Phases& phases) {
  validate_image(image);
  auto model = std::make_shared<Model::Impl>();
  model->image = std::move(image);
  describe_signature(*model);
  if (parse_target(model->image.program.target()).device == DeviceKind::cuda) {
    model->loaded = load_on_cuda(model->image, device, phases);
    model->image.weight_packs.clear();
  } else {
    model->loaded = load_on_cpu(model->image, phases);
  }
  model->image.code = {};
  return model;
}

Model load_image(ProgramImage image, int device, Phases& phases) {
  return Model(load_impl(std::move(image), device, phases));
}

const pb::Program& program_of(const Model::Impl& model) { return model.image.program; }

std::vector<LaunchTime> trace_run(const Model::Impl& model, int threads, std::span<const TensorView> inputs) {
  Binder binder(model.image.program);
  States states(model.image.program);
  const std::unique_ptr<Executor> executor = model.loaded->make_executor({.threads = threads, .use_graph = false});
  std::vector<LaunchTime> timeline;
  for (int run = 0; run < 2; ++run) {
    timeline.clear();
    Call call = binder.bind(inputs);
    call.timeline = &timeline;
    states.load(binder, call, *executor);
    executor->run(call);
  }
  return timeline;
}

Model load_image(ProgramImage image, int device) {
  Phases unused;
  return load_image(std::move(image), device, unused);
}

Model::Model(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

const std::string& Model::target() const { return impl_->image.program.target(); }
const std::vector<TensorInfo>& Model::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->outputs; }
const std::vector<TensorInfo>& Model::states() const { return impl_->states; }

struct Context::Impl {
  std::shared_ptr<const Model::Impl> model;
  Binder binder;
  States states;
  std::unique_ptr<Executor> executor;
  std::vector<TensorView> outputs;
};

Context::Context(const Model& model, const ContextOptions& options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail(ErrorKind::invalid, "cannot use {} threads; ask for 1 to {}, or 0 for as many as there are CPUs",
         options.threads, kMostThreads);
  }
  const Model::Impl& shared = *model.impl_;
  impl_ = std::make_unique<Impl>(Impl{model.impl_, Binder(shared.image.program), States(shared.image.program),
                                      shared.loaded->make_executor(options)});
  for (const TensorInfo& output : shared.outputs) {
    impl_->outputs.push_back({output.name, output.dtype, std::vector<int64_t>(output.shape.size())});
  }
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

std::span<const TensorView> Context::run(std::span<const TensorView> inputs) {
  auto& [model, binder, states, executor, outputs] = *impl_;
  const Call call = binder.bind(inputs, states.held());
  states.load(binder, call, *executor);
  executor->run(call);
  states.advance(call);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int index = model->output_indices[i];
    take_sizes(model->image.program.outputs(index).shape_exprs(), call, outputs[i].shape);
    outputs[i].data = executor->output(index);
  }
  return outputs;
}

void Context::reset() { impl_->states.reset(); }

std::span<const TensorView> Context::read_states() { return impl_->states.read(*impl_->executor); }

}  // namespace preheat
