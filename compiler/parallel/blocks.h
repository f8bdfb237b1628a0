#pragma once

#include "parallel/propagation.h"

namespace preheat::parallel {

// Makes the attention and MLP blocks of a model tensor-parallel over one mesh axis.
//
// No pattern is matched. A block is what follows from splitting the depth of one product with weights: the products
// that feed it split their columns, and whatever lies between them stays split. Of blocks that overlap, the one wins
// that splits the most bytes of weights for each byte that it sends. Returns how many there are.
int split_blocks(Propagation& propagation, int mesh_axis);

// A product or convolution, one of whose operands is a constant.
bool is_layer(const Propagation& propagation, NodeId id);

}  // namespace preheat::parallel
