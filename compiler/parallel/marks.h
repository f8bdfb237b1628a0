// Finds the tensors that the user has named, and keeps hold of them while the graph is simplified.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/names.h"
#include "parallel/plan_file.h"

namespace preheat::parallel {

struct Mark {
  std::string name;
  NodeId node = 0;                      // in the imported graph
  std::optional<WrittenLayout> layout;  // none for a cut
};

// In the order of the graph. A pattern that matches nothing is refused.
std::vector<Mark> find_marks(const Names& names, const WrittenLayouts& tensors, const std::vector<std::string>& cuts);

// Puts a copy with the tag i + 1 between the node of marks[i] and all its users.
Graph insert_marks(const Graph& graph, const std::vector<Mark>& marks);

}  // namespace preheat::parallel
