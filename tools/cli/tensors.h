// The inputs and outputs of `preheat run`.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "tensor_files/tensor_files.h"

namespace preheat::cli {

// From --input, --inputs and --learning-rate.
std::vector<HostTensor> read_inputs(const Arguments& arguments);

// The same values every time: floats in [-1, 1), the rest 0 or 1. A dim takes the top of its range in `dims`, else in
// the model. A learning rate is the given one, or a small one.
std::vector<HostTensor> random_inputs(const Model& model, const std::map<std::string, Range>& dims,
                                      std::optional<float> learning_rate = {});

std::vector<TensorView> views_of(const std::vector<HostTensor>& tensors);

// Without those that the request has frozen.
std::vector<TensorView> inputs_for(const Model& model, const pb::Request& request,
                                   const std::vector<HostTensor>& tensors);

std::vector<std::string> state_outputs_of(const pb::Program& program);
// A run's outputs, then its states under the names of their outputs.
std::vector<TensorView> with_states(std::span<const TensorView> outputs, Context& context,
                                    std::span<const std::string> state_outputs);

void write_outputs(const std::string& path, std::span<const TensorView> outputs);

// The first few elements.
std::string preview(const TensorView& tensor);

}  // namespace preheat::cli
