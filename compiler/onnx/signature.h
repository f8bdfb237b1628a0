#pragma once

#include <vector>

#include "ir/builder.h"
#include "onnx/model_file.h"

namespace preheat::importer {

// Declares the dims and inputs, and gives a node for each of model.inputs: an input, or the constant bound to it.
std::vector<NodeId> declare_inputs(const ModelFile& model, const ImportOptions& options, Builder& builder);

}  // namespace preheat::importer
