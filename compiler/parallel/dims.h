// Changes to a graph's dims, and to every expression that has them.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace preheat::parallel {

// Puts `value_of(dim)` in the place of each dim.
void replace_dims(Node& node, const std::function<Expr(const Atom& dim)>& value_of);

// Gives the graph its mesh, and a dim for the rank's coordinate on each axis of more than one rank but the stages'.
void set_mesh(Graph& graph, Mesh mesh);

// Makes `size` provably a multiple of `parts`, by raising the unit of one of its dims if need be. False if it has no
// dim that can be so raised, and a refusal if that dim has no such size in its range. `cause` starts that message.
bool make_multiple(Graph& graph, const Expr& size, int64_t parts, std::string_view cause);

// As the caller of the program knows it, without units.
std::string describe_size(const Graph& graph, const Expr& size);

}  // namespace preheat::parallel
