#pragma once

#include <map>
#include <string>
#include <vector>

#include "cache/store.h"

namespace preheat {

struct ListedVariant {
  StoredVariant stored;
  std::string model_name;
  bool has_entry = false;  // its key leads to it, and not to one from another toolchain
  std::vector<std::string> tags;
  bool pinned = false;
  int64_t last_used = 0;  // nanoseconds since 1970
};

struct Damage {
  std::string path;
  std::string message;
};

// A store's small files, all read.
struct Catalogue {
  std::map<std::string, ListedVariant> variants;  // by digest
  std::map<std::string, pb::Manifest> manifests;
  std::map<std::string, std::string> tags;  // each one's manifest
  std::vector<Damage> damage;
  // Files that could not be read, or are a later Preheat's. What they name is unknown, so nothing may be removed.
  std::vector<Error> unreadable;
  std::vector<std::string> vanished;  // listed, and then not found

  // Those of the tag that the store has.
  std::vector<std::string> variants_of(const std::string& tag) const;
};

Catalogue read_catalogue(const Store& store);

// Of the files in the store's RocksDB index.
uint64_t index_bytes(const Store& store);
// Whether it holds a database, and not just what a killed process had begun to create or to remove.
bool has_index(const Store& store);
// With the lock on the index held.
void remove_index(const Store& store);

}  // namespace preheat
