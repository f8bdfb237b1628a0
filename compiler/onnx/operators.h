// To add an operator, write its function in the file of its family, and give it a row there.
#pragma once

#include <span>
#include <string_view>

#include "onnx/call.h"

namespace preheat::importer {

enum class Compute {
  as_given,
  in_f32,  // f16 and bf16 inputs arrive as f32, and the result is rounded once, to the first input's dtype
};

struct Operator {
  std::string_view name;
  Tensor (*lower)(Call&);
  Compute compute = Compute::as_given;
};

// Null if it is not supported.
const Operator* find_operator(std::string_view name);

std::span<const Operator> activation_operators();
std::span<const Operator> control_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> conv_operators();
std::span<const Operator> create_operators();
std::span<const Operator> fused_operators();
std::span<const Operator> group_query_operators();
std::span<const Operator> index_operators();
std::span<const Operator> layout_operators();
std::span<const Operator> loss_operators();
std::span<const Operator> math_operators();
std::span<const Operator> matmul_operators();
std::span<const Operator> norm_operators();
std::span<const Operator> quantise_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> reduce_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> sample_operators();
std::span<const Operator> scatter_operators();
std::span<const Operator> select_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> text_operators();

}  // namespace preheat::importer
