#pragma once

#include <vector>

#include "onnx/call.h"

namespace preheat::importer {

// Adds the primitives for the model's nodes, with its functions expanded, and returns a value for each output.
std::vector<Tensor> lower_model(const ModelFile& model, const std::vector<NodeId>& inputs, Builder& builder,
                                const ExternalDataReader& read_external);

}  // namespace preheat::importer
