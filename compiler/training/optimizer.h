// The formulas of SGD and AdamW, which are PyTorch's.
#pragma once

#include <span>

#include "ir/tensor.h"
#include "training/settings.h"

namespace preheat::training {

// What it keeps beside each weight. A checkpoint has each as optimizer.MOMENT.WEIGHT.
std::vector<std::string_view> moments_of(const Optimizer& optimizer);

class Updater {
 public:
  // `step` counts from 1.
  Updater(const Optimizer& optimizer, Tensor learning_rate, Tensor step);

  // Changes the variables in place, the weight last.
  void update(const std::string& name, Tensor weight, std::span<const Tensor> moments, Tensor gradient) const;

 private:
  const Optimizer& optimizer_;
  Tensor rate_;  // these are f64 scalars
  Tensor step_;
};

}  // namespace preheat::training
