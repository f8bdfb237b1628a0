#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/store.h"

namespace preheat {

// Compiled kernels, in the RocksDB index of the store or, where that keeps no node files, of the node's. Each call
// opens the database under a file lock and closes it again. Losing it costs build time only, so trouble is a warning
// and a damaged database is replaced.
class KernelCache {
 public:
  struct Item {
    std::string key;
    std::string object;
  };

  KernelCache(const Store& store, std::function<void(const std::string&)> warn);

  static std::string key_of(const std::string& toolchain_identity, const std::string& source);

  // One result for each key.
  std::vector<std::optional<std::string>> get(std::span<const std::string> keys) const;
  void put(std::span<const Item> items) const;

  // Reads every record, and says what is wrong, if anything.
  std::optional<std::string> check() const;
  // Makes a new database of the records that can still be read.
  void rebuild() const;

 private:
  std::optional<Store> store_;
  std::function<void(const std::string&)> warn_;
};

}  // namespace preheat
