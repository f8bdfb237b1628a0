#pragma once

#include <functional>
#include <string>

#include "base/mesh.h"
#include "device/device.h"
#include "serialize/image.h"

namespace preheat {

// This rank's parts of the tensors that a training step changes, whose elements the executor has. They get their
// initial values only when they are first needed, so a job that restores a checkpoint never reads those.
class TrainedTensors {
 public:
  TrainedTensors(const ProgramImage& image, Executor& executor);

  const pb::Program& program() const { return image_.program; }
  const Mesh& mesh() const { return mesh_; }
  int rank() const { return static_cast<int>(program().rank()); }
  int64_t steps() const { return steps_; }

  // Before they are read or stepped. Throws if a step or a restore was cut short.
  void prepare();
  // Around a step. They do nothing for a program that does not train.
  void begin_step();
  void end_step();
  void reset();

  // Of a tensor that this rank holds, once they are prepared.
  std::string read(int index);
  // Gives each tensor that this rank holds the part that `part_of` returns, or zeros where that is empty.
  void assign(int64_t steps, const std::function<Bytes(int index)>& part_of);
  // Takes the values of another program's tensors, which must lie alike on the ranks.
  void take_from(TrainedTensors& other);

 private:
  enum class Condition { unset, whole, torn };

  const ProgramImage& image_;
  Executor& executor_;
  const Mesh mesh_;
  Condition condition_ = Condition::unset;
  int64_t steps_ = 0;
};

[[noreturn]] void refuse_for_not_training();

}  // namespace preheat
