#include "training/optimizer.h"

#include "training/trainable.h"

namespace preheat::training {
namespace {

Tensor assign(Tensor variable, Tensor value) {
  return variable.sibling(variable.builder().update(variable.id(), value.id()));
}

}  // namespace

std::vector<std::string_view> moments_of(const Optimizer& optimizer) {
  if (optimizer.kind == Optimizer::Kind::adamw) return {"exp_avg", "exp_avg_sq"};
  return optimizer.momentum > 0 ? std::vector<std::string_view>{"momentum"} : std::vector<std::string_view>();
}

Updater::Updater(const Optimizer& optimizer, Tensor learning_rate, Tensor step)
    : optimizer_(optimizer), rate_(learning_rate.cast(DType::f64)), step_(step.cast(DType::f64)) {}

void Updater::update(const std::string& name, Tensor weight, std::span<const Tensor> moments, Tensor gradient) const {
  const double decay = matches_any(optimizer_.no_decay, name) ? 0 : optimizer_.weight_decay;
  const auto narrow = [&](Tensor scalar) { return scalar.cast(weight.dtype()); };
  if (optimizer_.kind == Optimizer::Kind::sgd) {
    Tensor direction = decay > 0 ? gradient + weight * decay : gradient;
    if (!moments.empty()) direction = assign(moments[0], moments[0] * optimizer_.momentum + direction);
    assign(weight, weight - narrow(rate_) * direction);
    return;
  }
  const double beta1 = optimizer_.beta1;
  const double beta2 = optimizer_.beta2;
  // The scalars come first, so that no kernel stands between those of the three updates.
  const Tensor stride = narrow(rate_ / (1 - pow(beta1, step_)));
  const Tensor unbias = narrow(1 / sqrt(1 - pow(beta2, step_)));
  const Tensor shrunk = decay > 0 ? weight * narrow(1 - rate_ * decay) : weight;
  const Tensor mean = assign(moments[0], moments[0] * beta1 + gradient * (1 - beta1));
  const Tensor square = assign(moments[1], moments[1] * beta2 + gradient * gradient * (1 - beta2));
  assign(weight, shrunk - stride * (mean / (sqrt(square) * unbias + optimizer_.epsilon)));
}

}  // namespace preheat::training
