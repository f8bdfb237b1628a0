#include "onnx/operators.h"

namespace preheat::importer {

const Operator* find_operator(std::string_view name) {
  for (const auto family :
       {activation_operators, attention_operators,   control_operators, conv_operators,     create_operators,
        fused_operators,      group_query_operators, index_operators,   layout_operators,   loss_operators,
        math_operators,       matmul_operators,      norm_operators,    quantise_operators, recurrent_operators,
        reduce_operators,     resize_operators,      sample_operators,  scatter_operators,  select_operators,
        signal_operators,     text_operators}) {
    for (const Operator& row : family()) {
      if (row.name == name) return &row;
    }
  }
  return nullptr;
}

}  // namespace preheat::importer
