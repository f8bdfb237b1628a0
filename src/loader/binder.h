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
class Binder final : private MeasureSink {
 public:
  explicit Binder(const pb::Program& program);

  // The Call lasts until the next one. Throws ErrorKind::invalid.
  Call bind(std::span<const TensorView> given);
  // Gives the outputs, in the program's order, their shapes for the last Call.
  void shape_outputs(std::span<TensorView> outputs) const;

 private:
  struct Source {
    int input = -1;
    int axis = 0;
  };

  void take_measure(int64_t value) override;
  void finish_stage();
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
  std::string with_dims() const;

  const pb::Program& program_;
  const Layout layout_;
  std::unordered_map<std::string_view, int> input_by_name_;
  std::vector<const TensorView*> given_;  // in the program's order
  std::vector<int64_t> dims_;
  std::vector<Source> sources_;  // the axis that gave each dim its value
  std::vector<int64_t> values_;
  const std::vector<int> stages_;  // of the expressions
  int stage_ = 0;                  // how many measures this call has taken
  std::vector<int64_t> shape_;     // of the output being measured
  std::vector<std::string_view> inputs_;
  std::vector<uint64_t> output_bytes_;
};

}  // namespace preheat
