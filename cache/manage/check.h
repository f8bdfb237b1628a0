#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "manage/sweep.h"
#include "serialize/image.h"

namespace preheat {

struct CheckHooks {
  // Throws if the program must not run. The plan verifier belongs to the compiler, so the caller brings it.
  std::function<void(const ProgramImage&)> check_program;
  // The same for a variant's programs together, where the store has those of all its ranks.
  std::function<void(std::span<const pb::Program>)> check_ranks;
  std::function<void(uint64_t done, uint64_t total)> progress;  // in blobs
};

struct CheckReport {
  uint64_t blobs = 0;
  uint64_t blob_bytes = 0;
  uint64_t variants = 0;
  uint64_t tags = 0;
  std::vector<Damage> damage;
};

// Hashes every blob, follows every reference and checks every program. It takes no lock and changes no stored file.
CheckReport check_store(const Store& store, const CheckHooks& hooks);

// Drops what `report` found damaged and still is, and the tags and pins that needed it. It then writes anew what can
// be derived from the rest: entries, records of external files, the usage.
Swept repair_store(const Store& store, const CheckReport& report, const CheckHooks& hooks);

}  // namespace preheat
