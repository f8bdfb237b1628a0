#pragma once

#include <vector>

#include "ir/graph.h"

namespace preheat::parallel {

// The first two need nothing from another rank, so a rank makes whatever part of them it needs, where it needs it.
enum class Role {
  constant,  // it depends on no input
  given,     // an input or a view of one, or what is cheap to make from integer inputs, as a mask is
  computed,
  fixed,  // every rank computes all of it, in its place: what is pinned, and what is in a loop or a branch
};

inline bool is_made_on_demand(Role role) { return role == Role::constant || role == Role::given; }

// A copy that stands for a tensor which the user has named. Passes leave it alone, and partitioning removes it.
inline bool is_mark(const Node& node) { return node.op == Op::copy && node.tag != 0; }

std::vector<Role> find_roles(const Graph& graph);

}  // namespace preheat::parallel
