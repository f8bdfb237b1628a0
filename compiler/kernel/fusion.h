#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace preheat {

// Fusion only decides which values are stored, and in what order their axes lie. Each computed value is one kernel,
// which recomputes everything between it and the stored values before it.
enum class Storage {
  none,
  given,  // without a kernel of its own: an input, a variable or an alias
  constant,
  computed,
};

struct Placement {
  Storage storage = Storage::none;
  std::vector<int> order;  // the axes as they lie in memory, outermost first

  // Of a computed value:
  std::optional<NodeId> contraction;  // the matmul or convolution whose epilogue it is
  std::vector<int> swept_axes;        // the axes that its reductions are broadcast over
  struct Read {
    NodeId source = 0;
    std::vector<Expr> index;
  };
  std::vector<Read> reads;

  bool is_stored() const { return storage != Storage::none; }
};

// One for each node.
using Placements = std::vector<Placement>;

// Adds the copies that fusion may need, as views that vanish unless they are stored: one for each operand of a
// contraction or a line primitive, and one for each output or custom operand that has no buffer of its own.
Graph prepare_for_fusion(const Graph& graph);

Placements fuse(const Graph& prepared);

// Of the elements that a node's kernel stores.
const Shape& written_shape(const Graph& graph, const Node& node);

// A contraction and the scalar primitives after it, of which only the last is used by anything else.
struct Epilogue {
  NodeId contraction = 0;
  std::vector<NodeId> nodes;  // in order, from the contraction to the value that is stored
};
std::vector<Epilogue> find_epilogues(const Graph& graph);

// Chooses each stored value's order, and stores the operands that a tiled product could not read in place.
void assign_layouts(const Graph& graph, Placements& placements);

// Where an element lies, counted in elements.
Expr element_offset(const Shape& shape, std::span<const int> order, std::span<const Expr> index);

std::string layout_name(std::span<const int> order);

}  // namespace preheat
