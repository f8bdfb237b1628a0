#include "loader/execution.h"

#include "base/error.h"
#include "loader/ranks.h"
#include "ranks/job.h"

namespace preheat {
namespace {

constexpr int kMostThreads = 4096;

std::unique_ptr<Executor> make_executor(const Model::Impl& model, const ExecutorOptions& options) {
  require_thread_count(options.threads);
  return model.loaded->make_executor(options);
}

}  // namespace

void require_thread_count(int threads) {
  if (threads >= 0 && threads <= kMostThreads) return;
  fail(ErrorKind::invalid, "cannot use {} threads; ask for 1 to {}, or 0 for as many as there are CPUs", threads,
       kMostThreads);
}

Execution::Execution(std::shared_ptr<const Model::Impl> model, const ExecutorOptions& options)
    : model_(std::move(model)),
      binder_(program_of(*model_)),
      states_(program_of(*model_)),
      executor_(make_executor(*model_, options)),
      trained_(model_->image, *executor_),
      is_on_gpu_(program_of(*model_).inputs_size()) {
  for (const TensorInfo& output : model_->signature.outputs) {
    outputs_.push_back({output.name, output.dtype, std::vector<int64_t>(output.shape.size())});
  }
}

std::span<const TensorView> Execution::run(std::span<const TensorView> inputs, const Placement& placement) {
  std::optional<MpiJob::Turn> turn;
  if (model_->job != nullptr) turn.emplace(*model_->job);
  Call call = turn ? bind_as_rank(*model_, binder_, inputs, states_.held(), placement.is_on_gpu)
                   : binder_.bind(inputs, states_.held());
  call.placement = placement;
  call.placement.is_on_gpu = {};
  if (placement.outputs_on_gpu) {
    std::ranges::fill(is_on_gpu_, 0);
    for (size_t i = 0; i < inputs.size(); ++i) is_on_gpu_[binder_.index_of(inputs[i].name)] = placement.is_on_gpu[i];
    call.placement.is_on_gpu = is_on_gpu_;
  }
  try {
    states_.load(binder_, call, *executor_);
    trained_.begin_step();
    executor_->run(call);
    trained_.end_step();
  } catch (const std::exception& error) {
    // The others may have sent what this rank never took, and its next run would take that.
    if (turn) model_->job->abandon(error.what());
    throw;
  }
  states_.advance(call);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const int index = model_->signature.output_indices[i];
    take_sizes(program_of(*model_).outputs(index).shape_exprs(), call, outputs_[i].shape);
    outputs_[i].data = placement.destination == nullptr ? executor_->output(index) : nullptr;
  }
  return outputs_;
}

void Execution::reset() {
  states_.reset();
  trained_.reset();
}

}  // namespace preheat
