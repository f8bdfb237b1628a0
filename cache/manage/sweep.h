#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cache/lock.h"
#include "cache/removals.h"
#include "manage/contents.h"

namespace preheat {

struct Swept {
  std::vector<ListedVariant> variants;
  std::vector<std::string> tags;
  bool emptied_index = false;
  uint64_t freed_bytes = 0;
  uint64_t remaining_bytes = 0;
};

// The one way in which files leave a store: gc, rm and repair say what to drop, and finish() removes that along with
// every file that nothing needs. Publishers wait while it lives, and loads do not. It works on a full disk.
class Sweep {
 public:
  // The store exists. A dry run takes no lock and changes nothing.
  Sweep(const Store& store, bool dry_run, const std::function<void()>& while_waiting = {});

  const Catalogue& catalogue() const { return catalogue_; }
  // What the store will hold after the drops so far.
  uint64_t bytes() const { return contents_.needed_bytes() + index_bytes(); }
  uint64_t index_bytes() const { return swept_.emptied_index ? 0 : index_bytes_; }

  bool is_dropped(const std::string& variant) const { return dropped_variants_.contains(variant); }
  // Those that are not dropped.
  std::vector<std::string> tags_of(const std::string& variant) const;

  // `reason` completes "it was removed ...".
  void drop_variant(const std::string& digest, const std::string& reason);
  void drop_tag(const std::string& name);
  void drop_pin(const std::string& variant) { dropped_pins_.insert(variant); }
  void drop_index() { swept_.emptied_index = index_bytes_ > 0; }

  Swept finish() &&;

 private:
  Catalogue lock_and_read(const std::function<void()>& while_waiting);
  void require_no_company() const;
  // It syncs `folders` along with those of the paths.
  void remove_durably(const std::vector<std::string>& paths, std::set<std::string> folders = {}) const;
  std::set<std::string> folders_naming_dropped() const;
  void remove_index();
  void remove_files();
  void save_usage() const;

  const Store store_;
  const bool dry_run_;
  std::optional<StoreLock> lock_;
  std::string usage_mark_;
  const Catalogue catalogue_;
  Contents contents_;
  const uint64_t index_bytes_;
  std::set<std::string> dropped_variants_;
  std::set<std::string> dropped_tags_;
  std::set<std::string> dropped_pins_;
  std::vector<Removal> removals_;
  Swept swept_;
};

}  // namespace preheat
