#pragma once

#include <string_view>

namespace preheat::importer {

// Refuses a ModelProto with too many nodes or too deep subgraphs, from its wire bytes and without allocating. Damage
// is left for the parser to report. It must be under 2 GiB.
void refuse_oversized_graph(std::string_view file, std::string_view label);

}  // namespace preheat::importer
