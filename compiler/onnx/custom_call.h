#pragma once

#include "onnx/call.h"
#include "onnx/custom_spec.h"

namespace preheat::importer {

// Lowers a node by its spec, as an operator's function does.
Tensor call_custom(Call& call, const CustomSpec& spec);

}  // namespace preheat::importer
