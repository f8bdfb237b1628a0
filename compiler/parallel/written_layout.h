// A layout as a plan file writes it: by the tensor's axes, and with no sizes of the tensor in it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "parallel/layout.h"

namespace preheat::parallel {

// An axis is cut into factors, outermost first. At most one is the rest, which is otherwise taken to be the last.
struct Factor {
  int mesh_axis = -1;
  int64_t size = 0;  // a mesh axis's too; 0 for the rest

  bool operator==(const Factor&) const = default;
};
using Factors = std::vector<Factor>;

struct WrittenLayout {
  std::vector<Factors> axes;    // of the tensor
  std::vector<Factors> summed;  // those of a node's work that follow; none where none is split
  std::vector<int> partial;     // mesh axes, rising

  bool names(int mesh_axis) const;
  bool operator==(const WrittenLayout&) const = default;
};

// What an axis must be a multiple of.
int64_t parts_of(const Factors& factors);

// `shape` has the `rank` axes of a tensor and then any summed ones. `subject` names it in messages.
Layout resolve(const WrittenLayout& written, const Graph& graph, const Shape& shape, int rank,
               const std::string& subject);

// Nothing for a split that has dims both outside it and inside it.
std::optional<WrittenLayout> write_down(const Layout& layout, const Mesh& mesh, const Shape& shape, int rank);

}  // namespace preheat::parallel
