#pragma once

#include "loader/binder.h"
#include "loader/checkpoints.h"
#include "loader/model.h"
#include "loader/states.h"

namespace preheat {

// What a Context does, for tensors that may be placed elsewhere than in host memory.
class Execution {
 public:
  Execution(std::shared_ptr<const Model::Impl> model, const ExecutorOptions& options);

  // `placement.is_on_gpu` goes by `inputs`, and a state may not be on the GPU. With a destination, the outputs have
  // no data.
  std::span<const TensorView> run(std::span<const TensorView> inputs, const Placement& placement = {});

  // Their shapes, without data.
  std::span<const TensorView> held_states() const { return states_.held(); }
  void reset();
  std::span<const TensorView> read_states() { return states_.read(*executor_); }

  TrainedTensors& trained() { return trained_; }
  void save(const std::string& path, Saved what) { save_trained(*model_, trained_, path, what); }
  void restore(const std::string& path) { restore_trained(*model_, trained_, path); }

 private:
  const std::shared_ptr<const Model::Impl> model_;
  Binder binder_;
  States states_;
  const std::unique_ptr<Executor> executor_;
  TrainedTensors trained_;
  std::vector<TensorView> outputs_;
  std::vector<char> is_on_gpu_;  // in the program's order
};

void require_thread_count(int threads);

}  // namespace preheat
