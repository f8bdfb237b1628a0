#pragma once

#include <memory>
#include <string>

#include "cache/store.h"

namespace preheat {

// Makes a store's files and folders with the permissions that the store has: private, or readable by everyone once it
// is shared. A stray file or folder in the way is removed.
class StoreWriter {
 public:
  // Creates the store, private, if need be.
  explicit StoreWriter(const Store& store);

  std::unique_ptr<File> create(const std::string& path, FileSystem::Mode mode) const;
  // With its parents in the store. It is not synced.
  void make_folder(const std::string& path) const;
  void rename(const std::string& from, const std::string& to) const;
  // For files that something else has made.
  void apply_permissions(const std::string& folder) const;

 private:
  Store store_;
  bool is_shared_ = false;
};

// Makes it durable that the file is there, or that it is not, whoever made it so. It needs no writable store.
void sync_name(const Store& store, const std::string& path);

// Lets every user read the store, and what is written to it later. It creates the store if need be.
void share_store(const Store& store);

}  // namespace preheat
