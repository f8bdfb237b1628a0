#include "loader/trained_tensors.h"

#include <algorithm>

#include "base/error.h"
#include "serialize/ranks.h"
#include "serialize/trained.h"

namespace preheat {
namespace {

StateRuns all_of_part(int index, uint64_t bytes) { return {static_cast<size_t>(index), {0}, bytes}; }

// What it is and where it lies.
std::string placement_of(pb::Trained tensor) {
  tensor.clear_initial_buffer();
  return tensor.SerializeAsString();
}

}  // namespace

void refuse_for_not_training() {
  fail(ErrorKind::invalid, "the model does not train, so it has nothing to save or restore; build it with --train");
}

TrainedTensors::TrainedTensors(const ProgramImage& image, Executor& executor)
    : image_(image), executor_(executor), mesh_(mesh_of(image.program)) {}

void TrainedTensors::prepare() {
  if (condition_ == Condition::whole) return;
  if (condition_ == Condition::torn) {
    fail(ErrorKind::failed,
         "an earlier failure has left the weights partly updated; restore a checkpoint, or reset the context");
  }
  assign(0, [&](int index) -> Bytes {
    const pb::Trained& tensor = program().trained(index);
    if (!tensor.has_initial_buffer()) return {};
    const pb::Buffer& buffer = program().plan().buffers(static_cast<int>(tensor.initial_buffer()));
    return {image_.weight_packs[buffer.index()].view.substr(buffer.offset(), buffer.max_bytes())};
  });
}

void TrainedTensors::begin_step() {
  if (!trains(program())) return;
  prepare();
  condition_ = Condition::torn;
}

void TrainedTensors::end_step() {
  if (!trains(program())) return;
  condition_ = Condition::whole;
  ++steps_;
}

void TrainedTensors::reset() {
  condition_ = Condition::unset;
  steps_ = 0;
}

std::string TrainedTensors::read(int index) {
  std::string part(part_bytes(program().trained(index), mesh_), '\0');
  if (!part.empty()) executor_.read_state(all_of_part(index, part.size()), part.data());
  return part;
}

void TrainedTensors::assign(int64_t steps, const std::function<Bytes(int)>& part_of) {
  condition_ = Condition::torn;
  executor_.clear_states();
  for (int index = 0; index < program().trained_size(); ++index) {
    if (!is_held_by(program().trained(index), mesh_, rank())) continue;
    const Bytes part = part_of(index);
    if (!part.view.empty()) executor_.write_state(all_of_part(index, part.view.size()), part.view.data());
  }
  condition_ = Condition::whole;
  steps_ = steps;
}

void TrainedTensors::take_from(TrainedTensors& other) {
  if (mesh_ != other.mesh_ ||
      !std::ranges::equal(program().trained(), other.program().trained(), {}, placement_of, placement_of)) {
    fail(ErrorKind::invalid,
         "these inputs need another variant, in which the trained tensors lie differently; build one variant whose "
         "--dim ranges cover every batch");
  }
  other.prepare();
  assign(other.steps_, [&](int index) { return Bytes::own(other.read(index)); });
}

}  // namespace preheat
