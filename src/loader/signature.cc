#include "loader/signature.h"

#include <algorithm>

#include "base/error.h"
#include "serialize/exprs.h"

namespace preheat {
namespace {

std::vector<TensorInfo> describe(const pb::Program& program,
                                 const google::protobuf::RepeatedPtrField<pb::Tensor>& tensors) {
  const std::vector<Interval> ranges = bound_exprs(program);
  std::vector<TensorInfo> infos;
  for (const pb::Tensor& tensor : tensors) {
    TensorInfo& info = infos.emplace_back(TensorInfo{tensor.name(), static_cast<DType>(tensor.dtype())});
    for (const uint32_t expr : tensor.shape_exprs()) {
      const bool is_fixed = program.exprs(static_cast<int>(expr)).op() == pb::Expr::CONSTANT;
      info.shape.push_back(
          {is_fixed ? "" : expr_text(program, expr), {std::max<int64_t>(ranges[expr].low, 0), ranges[expr].high}});
    }
  }
  return infos;
}

}  // namespace

std::vector<TensorInfo> describe_inputs(const pb::Program& program) { return describe(program, program.inputs()); }
std::vector<TensorInfo> describe_outputs(const pb::Program& program) { return describe(program, program.outputs()); }

Signature describe_signature(const pb::Program& program) {
  Signature signature = {.trains = !program.trained().empty()};
  const std::vector<TensorInfo> inputs = describe_inputs(program);
  const std::vector<TensorInfo> outputs = describe_outputs(program);
  std::vector<bool> is_state_input(inputs.size());
  std::vector<bool> is_state_output(outputs.size());
  for (const pb::State& state : program.states()) {
    signature.states.push_back(inputs[state.input()]);
    is_state_input[state.input()] = is_state_output[state.output()] = true;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_state_input[i]) signature.inputs.push_back(inputs[i]);
  }
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (is_state_output[i]) continue;
    signature.outputs.push_back(outputs[i]);
    signature.output_indices.push_back(i);
  }
  return signature;
}

std::string shape_text(const std::vector<Axis>& shape) {
  std::string text;
  for (const Axis& axis : shape) {
    text += (text.empty() ? "" : ", ") + (axis.name.empty() ? std::to_string(axis.range.max) : printable(axis.name));
  }
  return "[" + text + "]";
}

}  // namespace preheat
