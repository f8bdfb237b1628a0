#pragma once

#include <string>
#include <vector>

#include "cache/lookup.h"

namespace preheat {

// What an option that the query leaves out stands for.
enum class Omitted { is_default, matches_anything };

// Every field but the model. Whether the target runs here is not asked.
std::vector<Difference> find_differences(const pb::Variant& variant, const Query& query, Omitted omitted);

// Between two requests, field by field, but for the model.
std::vector<Difference> find_differences(const pb::Request& built, const pb::Request& wanted);

// "precision: built f16, wanted f32; ..."
std::string describe(const std::vector<Difference>& differences);

}  // namespace preheat
