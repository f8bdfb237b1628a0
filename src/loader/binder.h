#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "device/device.h"
#include "device/layout.h"
#include "preheat/preheat.h"
#include "program.pb.h"

namespace preheat {

// Checks a run's inputs against the program's signature, reads the dims from them, and works out every size.
// It allocates only when it refuses.
class Binder final : private Stepper {
 public:
  explicit Binder(const pb::Program& program);

  // `held` has the shape of each state, or nothing where they are as at first. The Call lasts until the next one.
  // Throws ErrorKind::invalid.
  Call bind(std::span<const TensorView> given, std::span<const TensorView> held = {});
  // What the last Call took for an input: one of `given` or of `held`, or null for a state that is as at first.
  const TensorView* taken(uint32_t input) const { return given_[input]; }
  int index_of(std::string_view input) const { return input_by_name_.at(input); }
  // " with batch=2, seq=9", for the last Call.
  std::string with_dims() const;

 private:
  struct Source {
    int input = -1;
    int axis = 0;
  };

  int take_step(int step, int64_t measured) override;
  void set_dim(int step, int64_t value);
  void finish_stage();
  void take_states(std::span<const TensorView> held);
  void match_names(std::span<const TensorView> given);
  void check_type(int input) const;
  void read_dims(int input);
  void check_requirements() const;
  void check_axes(int input, bool fixed) const;
  void measure_input(int input);
  void measure_output(int output);

  std::string input_names() const;
  std::string expected_shape(int input) const;
  std::string given_shape(int input) const;

  const pb::Program& program_;
  const Layout layout_;
  std::unordered_map<std::string_view, int> input_by_name_;
  std::vector<const TensorView*> given_;  // in the program's order
  std::vector<bool> is_state_;            // of each input
  std::vector<bool> is_state_output_;
  std::vector<bool> is_held_;  // of each input: a state that the call does not give
  std::vector<int> partners_;  // of each step that opens or closes a loop
  std::vector<int64_t> dims_;
  std::vector<Source> sources_;  // the axis that gave each dim its value
  std::vector<int64_t> values_;
  const std::vector<int> stages_;  // of the expressions
  int stage_ = 0;                  // the stretch that this call has come to
  std::vector<int64_t> shape_;     // of the output being measured
  std::vector<std::string_view> inputs_;
  std::vector<uint64_t> output_bytes_;
};

}  // namespace preheat
