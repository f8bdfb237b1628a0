// What `inspect` and the report say of a variant's ranks: their weights, their traffic and their pipeline.
#pragma once

#include <map>

#include "cache/blob_source.h"
#include "cli/json.h"

namespace preheat::cli {

// By stage, the program of its first rank that is at hand. The others differ from it only in their packs.
using StagePrograms = std::map<int, pb::Program>;
StagePrograms read_stages(const StoredVariant& stored);

// What a machine must have to run it: "cublaslt", "mpi", "nccl".
std::vector<std::string> required_libraries(const pb::Program& program);

// Null for a launch that is no collective.
Json collective_json(const pb::Program& program, const pb::Launch& launch);

// Sets "mesh", "ranks" and "pipeline".
void add_ranks(Json& json, const pb::Variant& variant, const StagePrograms& stages);

// Nothing for a program of one device.
void print_ranks(const StagePrograms& stages);

}  // namespace preheat::cli
