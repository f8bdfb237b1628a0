#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/store.h"

namespace preheat {

// Compiled kernels, in the store's RocksDB index. Each call opens the database under a file lock and closes it again.
// Losing it costs build time only, so trouble is a warning and a damaged database is replaced.
class KernelCache {
 public:
  struct Item {
    std::string key;
    std::string object;
  };

  KernelCache(const Store& store, std::function<void(const std::string&)> warn)
      : store_(store), warn_(std::move(warn)) {}

  static std::string key_of(const std::string& toolchain_identity, const std::string& source);

  // One result for each key.
  std::vector<std::optional<std::string>> get(std::span<const std::string> keys) const;
  void put(std::span<const Item> items) const;

 private:
  Store store_;
  std::function<void(const std::string&)> warn_;
};

}  // namespace preheat
