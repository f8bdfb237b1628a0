#pragma once

#include <functional>
#include <optional>
#include <span>

#include "cache/cache.h"
#include "manage/sweep.h"

namespace preheat {

struct GcOptions {
  std::optional<uint64_t> max_size;
  bool size_spares_tags = false;
  std::optional<int64_t> max_age;  // seconds
  bool dry_run = false;
};

// Removes what is past the age and then, down to the size, untagged variants before tagged ones, the least recently
// used first. Pinned ones stay. A tag goes whole, since with only its CPU variant left it would run there in silence.
Swept collect_garbage(const Store& store, const GcOptions& options);

// Keeps the writable store within the configured size, from untagged variants other than `spared`. While it is within
// that, this reads one file and lists the index. It does nothing on a network, where removing a file that another
// machine has mapped would stop that job.
void keep_size_limit(const Cache& cache, std::span<const StoredVariant> spared,
                     const std::function<void(const std::string&)>& warn);

}  // namespace preheat
