#pragma once

#include <vector>

#include "program.pb.h"

namespace preheat {

// For each launch, the earlier ones that it must follow, each once: the last to write what it uses, and those that
// read what it changes. A collective between stages also follows the one before it, since other plans count on that.
std::vector<std::vector<int>> find_dependencies(const pb::Program& program);

// Launch order[i] becomes launch i.
void reorder(pb::Plan& plan, const std::vector<int>& order);

}  // namespace preheat
