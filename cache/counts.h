// Counts of hits and misses. Each is one append to a log, with no lock; where there is nowhere to write, it is dropped.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "cache/cache.h"

namespace preheat {

struct Counts {
  uint64_t hits = 0;
  uint64_t saved_milliseconds = 0;  // what building each hit had taken
  uint64_t failed_writes = 0;
  std::map<std::string, uint64_t> misses;          // by cause
  std::map<std::string, uint64_t> changed_fields;  // of the misses whose cause is `changed`
};

// It also sets the variant's last use.
void count_hit(const Cache& cache, const StoredVariant& stored);
void count_miss(const Cache& cache, const MissReason& reason);
void count_failed_write(const Cache& cache);

Counts read_counts(const Cache& cache);
void reset_counts(const Cache& cache);

}  // namespace preheat
