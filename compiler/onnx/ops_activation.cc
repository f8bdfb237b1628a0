#include <cmath>
#include <numbers>

#include "onnx/operators.h"

namespace preheat::importer {
namespace {

Tensor sigmoid(Tensor x) { return 1 / (1 + exp(-x)); }

Tensor softplus(Tensor x) { return maximum(x, 0) + log1p(exp(-abs(x))); }

Tensor leaky(Tensor x, const Quantity& slope) { return select(x < 0, x * slope, x); }

Tensor prelu(Call& call) {
  const Tensor x = call.input(0);
  const Tensor slope = call.input(1);
  // Before opset 7 a vector of slopes ran along the channels.
  const bool by_channel = call.opset() < 7 && slope.rank() == 1 && slope.size(0) != 1 && x.rank() > 1;
  return leaky(x, by_channel ? along_channels(slope, x) : slope.broadcast(x.shape()));
}

Tensor elu(Tensor x, double alpha) { return select(x < 0, alpha * expm1(x), x); }

Tensor selu(Call& call) {
  const bool short_defaults = call.opset() < 6;
  return call.float_attribute("gamma", short_defaults ? 1.0507 : 1.05070102214813232421875) *
         elu(call.input(0), call.float_attribute("alpha", short_defaults ? 1.6732 : 1.67326319217681884765625));
}

Tensor celu(Call& call) {
  const Tensor x = call.input(0);
  const double alpha = call.float_attribute("alpha", 1);
  return maximum(x, 0) + minimum(alpha * expm1(x / alpha), 0);
}

Tensor gelu(Call& call) {
  const Tensor x = call.input(0);
  const Tensor step = call.choice("approximate", {"none", "tanh"}) == "none"
                          ? scalar_op(Op::erf, {x * (1 / std::numbers::sqrt2)})
                          : tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
  return 0.5 * x * (1 + step);
}

Tensor swish(Call& call) { return call.input(0) * sigmoid(call.input(0) * call.float_attribute("alpha", 1)); }

Tensor hard_sigmoid(Call& call) {
  return clamp(call.input(0) * call.float_attribute("alpha", 0.2) + call.float_attribute("beta", 0.5), 0, 1);
}

Tensor hard_swish(Call& call) { return call.input(0) * clamp(call.input(0) * (1.0 / 6) + 0.5, 0, 1); }

Tensor thresholded_relu(Call& call) {
  return select(call.input(0) > call.float_attribute("alpha", 1), call.input(0), 0);
}

Tensor shrink(Call& call) {
  const DType dtype = call.input(0).dtype();
  const Tensor x = call.input(0).cast(is_float(dtype) ? dtype : DType::f64);
  const double bias = call.float_attribute("bias", 0);
  const double limit = call.float_attribute("lambd", 0.5);
  return select(x < -limit, x + bias, select(x > limit, x - bias, 0)).cast(dtype);
}

// A gradient would give a maximum's two sides half each at a tie, and that of Relu is 0 there.
Tensor relu(Call& call) {
  const Tensor x = call.input(0);
  return call.training() != nullptr ? select(x <= 0, 0, x) : maximum(x, 0);
}

double dropped_share(Call& call) {
  call.ignore("ratio");
  if (call.has_input(1)) call.input(1);
  const bool drops =
      call.opset() < 7 ? !call.flag("is_test") : call.has_input(2) && call.integer(call.input(2), "training_mode") != 0;
  if (!drops) return 0;
  if (!call.has_input(1)) return call.float_attribute("ratio", 0.5);
  const std::vector<double> ratio = call.reals(call.input(1), "ratio");
  require(ratio.size() == 1, "its ratio must be one number");
  return ratio[0];
}

Tensor dropout(Call& call) {
  const Tensor x = call.input(0);
  call.ignore("seed");
  const double ratio = dropped_share(call);
  if (ratio == 0) {
    if (call.opset() >= 12) call.set_output(1, iota(call.builder(), x.shape(), 1, DType::boolean));
    return x;
  }
  if (call.training() == nullptr) unsupported("dropping elements at random, in training mode, without --train,");
  require(ratio > 0 && ratio < 1, "its ratio must be at least 0 and less than 1");
  const Tensor is_kept = call.training()->draw_mask(x.shape(), ratio);
  call.set_output(1, is_kept);
  return select(is_kept, x * (1 / (1 - ratio)), 0);
}

constexpr Operator kActivationOperators[] = {
    {"Celu", celu, Compute::in_f32},
    {"Dropout", dropout},
    {"Elu", [](Call& call) { return elu(call.input(0), call.float_attribute("alpha", 1)); }, Compute::in_f32},
    {"GeGLU", [](Call& call) { return gelu(call) * call.input(1); }, Compute::in_f32},
    {"Gelu", gelu, Compute::in_f32},
    {"HardSigmoid", hard_sigmoid, Compute::in_f32},
    {"HardSwish", hard_swish, Compute::in_f32},
    {"LeakyRelu", [](Call& call) { return leaky(call.input(0), call.float_attribute("alpha", 0.01)); },
     Compute::in_f32},
    {"Mish", [](Call& call) { return call.input(0) * tanh(softplus(call.input(0))); }, Compute::in_f32},
    {"PRelu", prelu},
    {"Relu", relu},
    {"Selu", selu, Compute::in_f32},
    {"Shrink", shrink, Compute::in_f32},
    {"Sigmoid", [](Call& call) { return sigmoid(call.input(0)); }, Compute::in_f32},
    {"Softplus", [](Call& call) { return softplus(call.input(0)); }, Compute::in_f32},
    {"Softsign", [](Call& call) { return call.input(0) / (1 + abs(call.input(0))); }, Compute::in_f32},
    {"SwiGLU", [](Call& call) { return swish(call) * call.input(1); }, Compute::in_f32},
    {"Swish", swish, Compute::in_f32},
    {"ThresholdedRelu", thresholded_relu, Compute::in_f32},
};

}  // namespace

std::span<const Operator> activation_operators() { return kActivationOperators; }

}  // namespace preheat::importer
