#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "onnx/known.h"
#include "onnx/model_file.h"
#include "onnx/tensor.h"
#include "onnx/training_mode.h"

namespace preheat::importer {

// What all the nodes of one import share.
struct Lowering {
  Builder& builder;
  KnownValues& known;
  int64_t opset;
  const ExternalDataReader& read_external;
  // A subgraph's outputs, from its inputs and what it captures where the node stands.
  std::function<std::vector<Tensor>(const OnnxGraph&, const std::vector<Tensor>&)> lower_subgraph;
  // Takes back all that was lowered since the builder's mark.
  std::function<void(const Builder::Mark&)> rewind;
  std::optional<int64_t> most_trips;
  TrainingMode* training = nullptr;
};

// One ONNX node, as its operator's function sees it. It notes which inputs and attributes that function reads, so
// that one it does not know is refused, never ignored.
class Call {
 public:
  Call(const Lowering& lowering, const OnnxNode& node, std::vector<std::optional<Tensor>> inputs);

  Builder& builder() const { return lowering_.builder; }
  int64_t opset() const { return lowering_.opset; }
  void rewind(const Builder::Mark& mark) const { lowering_.rewind(mark); }
  // As --max-trips gives it.
  std::optional<int64_t> most_trips() const { return lowering_.most_trips; }
  // Null unless the model is imported for a training step.
  TrainingMode* training() const { return lowering_.training; }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has_input(int i) const { return i < input_count() && inputs_[i].has_value(); }
  Tensor input(int i);
  Tensor input_of_rank(int i, int least_rank);
  // Its shape must be `shape`; `role` names it in the message.
  Tensor input_of_shape(int i, const Shape& shape, std::string_view role);
  std::vector<Tensor> inputs();

  // Values that the lowering cannot do without: these throw unless they are known when the model is built. `role`
  // names them in the message. Sizes may depend on the dims, and one that is not known but has bounds is measured
  // while the model runs. Sizes past an end of `enough` may be given as that end.
  std::vector<Expr> sizes(Tensor x, std::string_view role, std::optional<Interval> enough = {});
  Expr size(Tensor x, std::string_view role, std::optional<Interval> enough = {});
  std::vector<int64_t> integers(Tensor x, std::string_view role);
  int64_t integer(Tensor x, std::string_view role);
  std::vector<double> reals(Tensor x, std::string_view role);
  // Values that only make for a better lowering. Weights stay unread.
  std::optional<std::vector<Expr>> sizes_if_known(Tensor x);
  std::optional<Scalar> scalar_if_known(Tensor x, bool read_weights = false);

  bool has_attribute(std::string_view name) const;
  int64_t int_attribute(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return int_attribute(name, fallback ? 1 : 0) != 0; }
  double float_attribute(std::string_view name, std::optional<double> fallback = {});
  std::string string_attribute(std::string_view name, std::optional<std::string> fallback = {});
  // One of `supported`, the first if it is absent.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> supported);
  std::vector<int64_t> ints_attribute(std::string_view name, std::optional<std::vector<int64_t>> fallback = {});
  std::vector<double> floats_attribute(std::string_view name, std::optional<std::vector<double>> fallback = {});
  std::vector<std::string> strings_attribute(std::string_view name, std::vector<std::string> fallback);
  Array tensor_attribute(std::string_view name);
  // The outputs of the subgraph in that attribute. Each call adds its nodes again.
  std::vector<Tensor> lower_subgraph(std::string_view name, const std::vector<Tensor>& inputs);
  // An integer attribute that must be at least 1.
  int64_t positive_attribute(std::string_view name, std::optional<int64_t> fallback = {});
  // For an attribute that cannot change the result.
  void ignore(std::string_view name);
  // A list that was an attribute before `opset`, and has been input `i` since. Nothing if it is absent.
  std::optional<std::vector<Expr>> moved_list(std::string_view name, int64_t opset, int i,
                                              std::optional<Interval> enough = {});
  // The same for a list of axes, as axes_in() gives them.
  std::optional<std::vector<int>> moved_axes(int64_t opset, int i, int rank);
  int axis_attribute(int rank, std::optional<int64_t> fallback = {});

  int output_count() const { return static_cast<int>(outputs_.size()); }
  // The function returns output 0, and sets any others here.
  void set_output(int i, Tensor value);
  const std::optional<Tensor>& output(int i) const { return outputs_[i]; }

  // Output 0 of operator `name`, given this node's attributes and other inputs.
  Tensor lower_as(std::string_view name, std::vector<std::optional<Tensor>> inputs);

  void refuse_unread() const;

 private:
  template <typename T>
  T attribute(std::string_view name, std::optional<T> fallback);
  const Known& require_known(Tensor x, std::string_view role);
  std::optional<Expr> known_or_measured(Tensor element, std::optional<Interval> enough);

  const Lowering& lowering_;
  const OnnxNode& node_;
  std::vector<std::optional<Tensor>> inputs_;
  std::vector<std::optional<Tensor>> outputs_;
  std::vector<bool> input_read_;
  std::vector<bool> attribute_read_;
};

// For a valid form of an operator that Preheat lacks.
[[noreturn]] void unsupported(std::string_view what);
// For a node that breaks its operator's rules.
void require(bool condition, std::string_view rule);

// Axes as ONNX counts them, negative from the end, made positive and checked.
int axis_in(int64_t axis, int rank);
std::vector<int> axes_in(const std::vector<int64_t>& axes, int rank);

}  // namespace preheat::importer
