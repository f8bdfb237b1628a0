// The fused operators that ONNX Runtime's optimiser writes, taken apart again.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "onnx/operators.h"

namespace preheat::importer {
namespace {

Tensor plus_bias(Call& call, Tensor x, int i) {
  return call.has_input(i) ? x + call.input(i).widened().broadcast(x.shape()) : x;
}

Tensor bias_gelu(Call& call) { return call.lower_as("Gelu", {plus_bias(call, call.input(0), 1)}); }

Tensor fast_gelu(Call& call) {
  const Tensor x = plus_bias(call, call.input(0), 1);
  return 0.5 * x * (1 + tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

Tensor quick_gelu(Call& call) {
  const Tensor x = call.input(0);
  return x / (1 + exp(x * -call.float_attribute("alpha", 1.702)));
}

// Over the last axis.
Tensor scaled_to_unit_rms(Call& call, Tensor x, int scale_input) {
  const Tensor inverse = 1 / sqrt((x * x).mean({x.rank() - 1}) + call.float_attribute("epsilon", 1e-12));
  return x * inverse * call.input(scale_input).widened().broadcast(x.shape());
}

Tensor layer_norm(Call& call, Tensor x, int scale_input) {
  const Tensor y = plus_bias(call, scaled_to_unit_rms(call, x - x.mean({x.rank() - 1}), scale_input), scale_input + 1);
  return y.cast(call.input(scale_input).dtype());
}

Tensor sum_with_skip(Call& call, int bias_input) {
  const Tensor x = call.input_of_rank(0, 1);
  const Tensor sum = plus_bias(call, x.widened() + call.input(1).widened().broadcast(x.shape()), bias_input);
  call.set_output(3, sum.cast(x.dtype()));
  return sum;
}

Tensor skip_rms_norm(Call& call) {
  return scaled_to_unit_rms(call, sum_with_skip(call, 3), 2).cast(call.input(0).dtype());
}

Tensor embed_layer_norm(Call& call) {
  const Tensor words = call.input(0);
  require(words.rank() == 2, "its input ids must be a matrix");
  const auto embedded = [&](int table, Tensor ids) {
    require(call.input(table).rank() == 2, "its embeddings must be matrices");
    return call.lower_as("Gather", {call.input(table), ids.broadcast(words.shape())}).widened();
  };
  Builder& builder = call.builder();
  const Expr length = words.size(1);
  if (!call.has_input(8)) builder.require_at_most(length, call.input_of_rank(3, 2).size(0), "the sequence length");
  const Tensor positions = call.has_input(8) ? call.input(8) : iota(builder, {length}, Expr::var(0, length));
  Tensor sum = embedded(2, words);
  sum = sum + embedded(3, positions);
  if (call.has_input(1)) sum = sum + embedded(4, call.input(1));

  call.ignore("mask_index_type");  // it only guides shape inference
  const Tensor mask = call.has_input(7) ? call.input(7).broadcast(words.shape()) : words.filled(0);
  call.set_output(1, equal(mask, 1).cast(DType::i32).reduce(Op::add, {1}, false));
  call.set_output(2, sum.cast(call.input(2).dtype()));
  return layer_norm(call, sum, 5);
}

Tensor fused_matmul(Call& call) {
  const auto operand = [&](int i, const char* batch_flag, const char* flag) {
    const Tensor x = call.input(i);
    std::vector<int> order = axes_between(0, x.rank());
    if (call.flag(batch_flag) && x.rank() > 2) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (call.flag(flag) && x.rank() > 1) std::swap(order[x.rank() - 2], order.back());
    return x.transpose(order);
  };
  const Tensor y = call.lower_as("MatMul", {operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")});
  require(is_float(y.dtype()), "its inputs must be floats");
  return (y.widened() * call.float_attribute("alpha", 1)).cast(y.dtype());
}

// `parameters` are the activation's attributes, in the order of its specification.
Tensor activated(Call& call, Tensor x, const std::vector<double>& parameters) {
  const std::string name = call.choice(
      "activation", {"", "Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "LeakyRelu", "Elu", "HardSigmoid", "Clip"});
  const auto parameter = [&](size_t i) {
    require(i < parameters.size(), fmt::format("its {} needs more parameters", name));
    return parameters[i];
  };
  if (name == "LeakyRelu") return select(x < 0, x * parameter(0), x);
  if (name == "Elu") return select(x < 0, expm1(x) * parameter(0), x);
  if (name == "HardSigmoid") return clamp(x * parameter(0) + parameter(1), 0, 1);
  if (name == "Clip") return clamp(x, parameter(0), parameter(1));
  return name.empty() ? x : call.lower_as(name, {x});
}

Tensor product_with_bias(Call& call, std::string_view name) {
  return call.lower_as(name,
                       {call.input(0), call.input(1), call.has_input(2) ? std::optional(call.input(2)) : std::nullopt});
}

Tensor fused_conv(Call& call) {
  const Tensor sum = plus_bias(call, product_with_bias(call, "Conv").widened(), 3);
  return activated(call, sum, call.floats_attribute("activation_params", std::vector<double>()))
      .cast(call.input(0).dtype());
}

Tensor fused_gemm(Call& call) {
  std::vector<double> parameters;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (!call.has_attribute(name)) break;
    parameters.push_back(call.float_attribute(name));
  }
  return activated(call, product_with_bias(call, "Gemm").widened(), parameters).cast(call.input(0).dtype());
}

constexpr Operator kFusedOperators[] = {
    {"SimplifiedLayerNormalization",
     [](Call& call) { return call.lower_as("RMSNormalization", {call.input(0), call.input(1)}); }},
    {"com.microsoft.BiasGelu", bias_gelu, Compute::in_f32},
    {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
    {"com.microsoft.FastGelu", fast_gelu, Compute::in_f32},
    {"com.microsoft.FusedConv", fused_conv},
    {"com.microsoft.FusedGemm", fused_gemm},
    {"com.microsoft.FusedMatMul", fused_matmul},
    {"com.microsoft.Gelu", [](Call& call) { return call.lower_as("Gelu", {call.input(0)}); }, Compute::in_f32},
    {"com.microsoft.QuickGelu", quick_gelu, Compute::in_f32},
    {"com.microsoft.SkipLayerNormalization", [](Call& call) { return layer_norm(call, sum_with_skip(call, 4), 2); }},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_rms_norm},
};

}  // namespace

std::span<const Operator> fused_operators() { return kFusedOperators; }

}  // namespace preheat::importer
