#pragma once

#include <random>

#include "ir/graph.h"

namespace preheat {

// A graph of every kind of primitive, over two ranged dims. Its values stay of modest size, and it has no step at
// which rounding could flip a result.
Graph random_graph(unsigned seed);

std::vector<int64_t> random_dims(const Graph& graph, std::mt19937& random);

// How many seeds a test should try: `usual`, unless $PREHEAT_RANDOM_GRAPHS asks for a longer search.
unsigned seed_count(unsigned usual);

}  // namespace preheat
