// A model as a list of named parts with checksums, which is enough to say later how another one differs.
#pragma once

#include <string>
#include <vector>

#include "onnx/import.h"

namespace preheat {

struct OutlinePart {
  std::string name;
  std::string form;     // for people
  std::string content;  // a checksum of whatever the form leaves out
};

struct ModelOutline {
  std::vector<OutlinePart> structure;
  std::vector<OutlinePart> weights;
};

ModelOutline outline_model(const Bytes& file, const std::string& label, const ExternalDataReader& read_external);

}  // namespace preheat
