// What --sharding is given, and what a strategy is exported as. docs/parallel.md describes the JSON.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "parallel/written_layout.h"

namespace preheat::parallel {

using WrittenLayouts = std::map<std::string, WrittenLayout>;

struct Plan {
  WrittenLayouts tensors;  // by pattern
  bool is_auto = false;
  std::set<int> batch;  // the mesh axes that split it
  // A strategy: the work of products, convolutions and gathers, by the names of their nodes.
  std::optional<WrittenLayouts> nodes;
};

// From JSON, from "auto", or from nothing.
Plan parse_plan(const std::string& text, const Mesh& mesh);

// With the mesh and its groups, and one layout to a line.
std::string to_json(const Plan& plan, const Mesh& mesh);

}  // namespace preheat::parallel
