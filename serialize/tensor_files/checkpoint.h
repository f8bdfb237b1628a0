// Checkpoints and exported weights are safetensors files whose metadata gives their format's version.
#pragma once

#include "tensor_files/tensor_files.h"

namespace preheat {

// Starts the name of each tensor of a checkpoint that is not one of the model's.
constexpr std::string_view kOptimizerPrefix = "optimizer.";

// As encode_safetensors_header().
std::string encode_checkpoint_header(std::span<const TensorView> tensors);

// It takes any safetensors file that is not of a newer format. The tensors are mapped, and sorted by name.
std::vector<HostTensor> read_checkpoint(const std::string& path);

}  // namespace preheat
