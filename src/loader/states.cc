#include "loader/states.h"

#include <algorithm>

#include "base/error.h"
#include "base/tensor_bytes.h"

namespace preheat {

void take_sizes(const google::protobuf::RepeatedField<uint32_t>& exprs, const Call& call, std::vector<int64_t>& sizes) {
  std::ranges::transform(exprs, sizes.begin(), [&](uint32_t expr) { return call.values[expr]; });
}

States::States(const pb::Program& program) : program_(program), layout_(program, 1) {
  for (const pb::State& state : program.states()) {
    const pb::Tensor& input = program.inputs(static_cast<int>(state.input()));
    rooms_.emplace_back(input.shape_exprs_size());
    held_.push_back({input.name(), static_cast<DType>(input.dtype()), rooms_.back()});
  }
}

void States::load(const Binder& binder, const Call& call, Executor& executor) {
  for (int i = 0; i < program_.states_size(); ++i) {
    const pb::State& state = program_.states(i);
    const TensorView* given = binder.taken(state.input());
    if (given == &held_[i]) continue;
    take_sizes(program_.inputs(static_cast<int>(state.input())).shape_exprs(), call, held_[i].shape);
    take_sizes(state.room_exprs(), call, rooms_[i]);
    require_room(i);
    const StateRuns runs = runs_of(i);
    const std::string zeros(given == nullptr ? runs.offsets.size() * runs.bytes : 0, '\0');
    executor.write_state(runs, given == nullptr ? zeros.data() : static_cast<const char*>(given->data));
  }
}

void States::advance(const Call& call) {
  for (int i = 0; i < program_.states_size(); ++i) {
    take_sizes(program_.outputs(static_cast<int>(program_.states(i).output())).shape_exprs(), call, held_[i].shape);
    require_room(i);
  }
  is_fresh_ = false;
}

std::span<const TensorView> States::read(Executor& executor) {
  copies_.assign(held().begin(), held().end());
  copied_bytes_.resize(copies_.size());
  for (int i = 0; i < std::ssize(copies_); ++i) {
    const StateRuns runs = runs_of(i);
    copied_bytes_[i].resize(runs.offsets.size() * runs.bytes);
    executor.read_state(runs, copied_bytes_[i].data());
    copies_[i].data = copied_bytes_[i].data();
  }
  return copies_;
}

void States::require_room(int state) const {
  const std::optional<uint64_t> bytes = tensor_bytes(held_[state].dtype, rooms_[state]);
  if (bytes && *bytes <= layout_.state(state).capacity &&
      std::ranges::equal(held_[state].shape, rooms_[state],
                         [](int64_t size, int64_t room) { return size >= 0 && size <= room; })) {
    return;
  }
  fail(ErrorKind::corrupt, "the program is damaged: state {} does not fit in its buffer; build the model again",
       quote(held_[state].name));
}

// The axes inside the innermost one that has room to spare are contiguous.
StateRuns States::runs_of(int state) const {
  const std::vector<int64_t>& shape = held_[state].shape;
  const std::vector<int64_t>& room = rooms_[state];
  StateRuns runs = {.state = static_cast<size_t>(state), .offsets = {0}, .bytes = size_of(held_[state].dtype)};
  if (std::ranges::count(shape, 0) > 0) return {.state = runs.state};
  uint64_t stride = runs.bytes;
  for (size_t axis = shape.size(); axis-- > 0; stride *= room[axis]) {
    if (runs.bytes == stride && runs.offsets.size() == 1) {
      runs.bytes *= shape[axis];
      continue;
    }
    const size_t inner = runs.offsets.size();
    for (size_t i = inner; i < inner * shape[axis]; ++i) runs.offsets.push_back(runs.offsets[i - inner] + stride);
  }
  return runs;
}

}  // namespace preheat
