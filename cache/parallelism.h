// The options that spread a model over ranks, as far as they can be judged without the model.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/mesh.h"
#include "store.pb.h"

namespace preheat {

constexpr int kMostParts = 256;  // stages times chunks
constexpr int kMostMicroBatches = 1024;
constexpr size_t kMostPlanBytes = 1 << 20;

// From "data=2,model=2".
Mesh parse_mesh(std::string_view text);

// Refuses options that do not go together, and drops those that are at their defaults, so that equal builds have one
// key. No value where none is left.
std::optional<pb::Parallelism> settle(pb::Parallelism parallelism);

// For a build that names a schedule.
void require_training_pipeline(bool trains, int64_t stages);

// What each flag would say, or "none", by its name.
std::map<std::string, std::string> describe_parallelism(const pb::Parallelism& parallelism);

}  // namespace preheat
