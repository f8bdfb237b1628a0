#pragma once

#include <span>
#include <string>
#include <vector>

#include "device/device.h"
#include "loader/binder.h"

namespace preheat {

// The shapes of a Context's states, whose elements its executor has. A run that gives none allocates nothing here.
class States {
 public:
  explicit States(const pb::Program& program);

  // For the Binder.
  std::span<const TensorView> held() const { return is_fresh_ ? std::span<const TensorView>() : held_; }
  // Before a run: writes the states that the call gives, and zeros into those that are as at first.
  void load(const Binder& binder, const Call& call, Executor& executor);
  // After it.
  void advance(const Call& call);
  void reset() { is_fresh_ = true; }
  std::span<const TensorView> read(Executor& executor);

 private:
  void require_room(int state) const;
  StateRuns runs_of(int state) const;

  const pb::Program& program_;
  const Layout layout_;
  bool is_fresh_ = true;
  std::vector<TensorView> held_;  // without data
  std::vector<std::vector<int64_t>> rooms_;
  std::vector<TensorView> copies_;
  std::vector<std::string> copied_bytes_;
};

// Sets `sizes`, which has the right length, to the values of those expressions.
void take_sizes(const google::protobuf::RepeatedField<uint32_t>& exprs, const Call& call, std::vector<int64_t>& sizes);

}  // namespace preheat
