// How a model differs from the stored one that is most like it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/cache.h"
#include "manage/catalogue.h"

namespace preheat {

struct PartChange {
  std::string name;   // a weight's, or such as "node /layer1/Conv"
  std::string built;  // "absent" for a part that only one of the two has
  std::string wanted;
};

// Both lists are in the new model's order. If both are empty, only what Preheat does not compile has changed.
struct ModelChanges {
  std::vector<PartChange> structure;
  std::vector<PartChange> weights;
};

ModelChanges compare_outlines(const pb::Outline& built, const pb::Outline& wanted);

struct SimilarModel {
  std::vector<ListedVariant> variants;
  ModelChanges changes;
};

// One with the same file name, or with most of the same structure.
std::optional<SimilarModel> find_similar_model(const Cache& cache, const std::string& name, const pb::Outline& outline);

}  // namespace preheat
