// Which outputs --state ties to which inputs.
#pragma once

#include "onnx/model_file.h"

namespace preheat::importer {

struct Tie {
  std::string output;
  std::string input;
};
using Ties = std::vector<Tie>;

// In the order of the model's outputs.
Ties match_states(const ModelFile& model, const std::map<std::string, std::string>& patterns);

// Once the graph has its inputs, so that an operator can tell that one is a state.
void declare_states(const Ties& ties, Graph& graph);
// Once it has its outputs.
void tie_states(const Ties& ties, Graph& graph);

}  // namespace preheat::importer
