#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/store.h"

namespace preheat {

struct ListedVariant {
  StoredVariant stored;
  std::string model_name;
  std::vector<std::string> tags;
  uint64_t bytes = 0;                // of its blobs, which other variants may share
  std::optional<int64_t> last_used;  // seconds since 1970
};

struct Catalogue {
  std::vector<ListedVariant> variants;  // the most recently used first
  std::vector<std::string> damage;      // about each file that had to be skipped
};

// Every variant that has an entry or a tag.
Catalogue read_catalogue(const Store& store);

uint64_t stored_bytes(const pb::Variant& variant);

}  // namespace preheat
