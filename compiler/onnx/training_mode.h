#pragma once

#include <map>

#include "ir/tensor.h"
#include "onnx/import.h"

namespace preheat::importer {

// What the operators that act otherwise in a training step share: Dropout and BatchNormalization.
class TrainingMode {
 public:
  TrainingMode(Builder& builder, TrainingOptions options);

  bool trains_scalar(const std::string& name) const { return options_.trains_scalar(name); }

  // False for `share` of the elements. It is a hash of the seed, the step, the number of the mask and the element's
  // position, so it needs no state of its own and is the same however the work is split.
  Tensor draw_mask(const Shape& shape, double share);

  // A running moment as the earlier nodes have left it.
  Tensor read_statistic(Tensor given);
  void write_statistic(Tensor given, Tensor next);

  // After a rewind.
  void forget_removed();
  void describe(Names& names) const;

 private:
  bool is_in_loop() const;

  Builder& builder_;
  TrainingOptions options_;
  NodeId step_;
  int64_t masks_ = 0;
  std::vector<std::pair<NodeId, NodeId>> statistics_;  // each with a value that it takes, in order
};

}  // namespace preheat::importer
