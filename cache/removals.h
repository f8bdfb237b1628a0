// The record of what gc and rm removed last, which tells an evicted program from one that was never built.
#pragma once

#include <string>
#include <vector>

#include "cache/store.h"

namespace preheat {

using Removal = pb::Removals::Removal;

// The latest first. None if the record cannot be read.
std::vector<Removal> read_removals(const Store& store);

// With the lock on changes held. Returns false if it could not be written.
bool record_removals(const Store& store, const std::vector<Removal>& removals);

// "was removed by `preheat rm` on 2026-03-01 12:00 UTC"
std::string describe(const Removal& removal);

// "2026-03-01 12:00 UTC"
std::string format_time(int64_t seconds_since_1970);

}  // namespace preheat
