#pragma once

#include <string>
#include <vector>

#include "cache/memo.h"
#include "cache/miss.h"
#include "cache/settings.h"

namespace preheat {

// The stores that the settings name: the writable one, and read-only ones under it.
class Cache {
 public:
  explicit Cache(Settings settings, FileSystem& files = local_file_system());

  const Settings& settings() const { return settings_; }
  FileSystem& files() const { return *files_; }

  // Those that can be read, in the order of look-up. The writable one counts even if it does not exist yet.
  const std::vector<Store>& stores() const { return stores_; }
  // Why each of the others was left out. That alone stops no job.
  const std::vector<Miss>& left_out() const { return left_out_; }

  // Throws if a store that comes before this one was left out by a fault, since its tags would hide this one's.
  void require_none_unread_above(const Store& store) const;

  // Throws if there is none, or if it is a newer Preheat's.
  Store writable() const;
  bool is_writable(const Store& store) const { return store.folder() == settings_.cache; }

  // Whether any of the stores existed when this was made.
  bool is_in_use() const { return writable_exists_ || !settings_.read_only_caches.empty(); }

  // For models' files.
  Memo memo() const;

 private:
  Settings settings_;
  FileSystem* files_;
  std::vector<Store> stores_;
  std::vector<Miss> left_out_;
  std::string first_fault_;  // why a store was left out
  size_t stores_above_fault_ = 0;
  bool writable_exists_ = false;
};

}  // namespace preheat
