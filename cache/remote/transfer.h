#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "cache/blob_source.h"

namespace preheat {

// Called often, and from any thread. `total` is 0 for a stage with nothing to count. It may throw to give up.
using Progress = std::function<void(std::string_view stage, uint64_t done, uint64_t total)>;

struct Transferred {
  uint64_t blobs = 0;
  uint64_t bytes = 0;
  uint64_t skipped_blobs = 0;  // which the other side had
  uint64_t skipped_bytes = 0;

  void count(const pb::Blob& blob, bool is_moved) {
    (is_moved ? blobs : skipped_blobs) += 1;
    (is_moved ? bytes : skipped_bytes) += blob.size();
  }
};

struct NeededBlob {
  pb::Blob blob;
  const BlobSource* source = nullptr;
};

// Each once, and the largest first, so that no worker is left with a large one at the end. `list` picks among a
// variant's blobs.
inline std::vector<NeededBlob> blobs_needed_by(std::span<const StoredVariant> variants,
                                               const std::function<Blobs(const StoredVariant&)>& list = {}) {
  std::map<std::string, NeededBlob> by_digest;
  for (const StoredVariant& stored : variants) {
    for (const pb::Blob& blob : list ? list(stored) : blobs_named_by(stored.variant)) {
      by_digest[blob.sha256()] = {blob, stored.source.get()};
    }
  }
  std::vector<NeededBlob> needed;
  for (auto& [digest, one] : by_digest) needed.push_back(std::move(one));
  std::ranges::stable_sort(needed, std::greater(), [](const NeededBlob& one) { return one.blob.size(); });
  return needed;
}

}  // namespace preheat
