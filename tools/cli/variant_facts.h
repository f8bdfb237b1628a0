#pragma once

#include "cache/blob_source.h"
#include "cli/json.h"
#include "cli/rank_facts.h"

namespace preheat::cli {

uint64_t weight_bytes(const pb::Program& program);

inline double milliseconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e6; }

// An item of the `variants` of `inspect --json`.
Json variant_json(const StoredVariant& stored, const StagePrograms& stages);
// Only what it says of one program.
Json program_json(const StoredVariant& stored, const pb::Program& program);

}  // namespace preheat::cli
