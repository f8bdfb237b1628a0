#pragma once

#include <vector>

#include "ir/names.h"
#include "onnx/call.h"

namespace preheat::importer {

// Each node after those that feed it, and otherwise in the file's order.
std::vector<int> topological_order(const std::vector<OnnxNode>& nodes);

// Adds the primitives for the model's nodes, with its functions expanded, and returns a value for each of `outputs`.
std::vector<Tensor> lower_model(const ModelFile& model, const ImportOptions& options, const std::vector<NodeId>& inputs,
                                const std::vector<std::string>& outputs, Builder& builder,
                                const ExternalDataReader& read_external, Names* names);

}  // namespace preheat::importer
