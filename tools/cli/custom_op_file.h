#pragma once

#include <string>

#include "base/custom_op.h"

namespace preheat::cli {

// Reads a spec and the sources that it names, and gives them with the operator's full name. The importer checks the
// rest. Neither the files' names nor how an editor saved them reaches the result.
std::pair<std::string, CustomOpText> read_custom_op(const std::string& path);

}  // namespace preheat::cli
