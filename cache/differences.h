#pragma once

#include <string>
#include <vector>

#include "cache/lookup.h"

namespace preheat {

// One reason why a variant does not fit a query.
struct Difference {
  std::string field;  // "precision", "dim seq"
  std::string built;
  std::string wanted;
  bool is_misuse = false;  // it lies in the call's inputs, or in a name that the program does not have
};

// What an option that the query leaves out stands for.
enum class Omitted { is_default, matches_anything };

// Every field but the model. Whether the target runs here is not asked.
std::vector<Difference> find_differences(const pb::Variant& variant, const Query& query, Omitted omitted);

// "precision: built f16, wanted f32; ..."
std::string describe(const std::vector<Difference>& differences);

}  // namespace preheat
