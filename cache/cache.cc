#include "cache/cache.h"

#include <algorithm>

#include "base/error.h"
#include "serialize/format.h"

namespace preheat {
namespace {

// Looking for a name inside it shows whether this user may enter it.
bool exists_and_opens(const Store& store) {
  if (!store.exists()) return false;
  store.files().status(store.root() + "/tags");
  return true;
}

bool is_among(const std::vector<Store>& stores, const Store& store) {
  if (stores.empty()) return false;
  try {
    const std::optional<std::string> folder = store.files().resolve(store.folder());
    return folder && std::ranges::any_of(
                         stores, [&](const Store& other) { return other.files().resolve(other.folder()) == folder; });
  } catch (const FileError&) {
    return false;  // a store that is there twice gives the same answers
  }
}

}  // namespace

Cache::Cache(Settings settings, FileSystem& files) : settings_(std::move(settings)), files_(&files) {
  std::vector<std::string> folders;
  if (!settings_.cache.empty()) folders.push_back(settings_.cache);
  for (const std::string& folder : settings_.read_only_caches) {
    if (std::ranges::count(folders, folder) == 0) folders.push_back(folder);
  }
  for (const std::string& folder : folders) {
    const Store store(folder, files);
    try {
      const bool exists = exists_and_opens(store);
      if (is_writable(store)) writable_exists_ = exists;
      if (exists || is_writable(store)) {
        if (!is_among(stores_, store)) stores_.push_back(store);
      } else {
        left_out_.emplace_back(MissCause::absent, "there is no store in the read-only folder " + quote(folder));
      }
    } catch (const FileError& error) {
      const char* fix = error.error_number() == EACCES ? "; its owner opens it to others with --shared" : "";
      left_out_.emplace_back(MissCause::absent,
                             fmt::format("the store {} cannot be read: {}{}", quote(folder), error.what(), fix));
      // A store that this user may not enter is never theirs, whereas a fault comes and goes.
      if (first_fault_.empty() && error.error_number() != EACCES && error.error_number() != EPERM) {
        first_fault_ = left_out_.back().what();
        stores_above_fault_ = stores_.size();
      }
    } catch (const NewerFormat& error) {
      left_out_.emplace_back(MissReason{MissCause::incompatible}, error.what(), error.kind());
    }
  }
}

void Cache::require_none_unread_above(const Store& store) const {
  const auto position = std::ranges::find(stores_, store.folder(), &Store::folder) - stores_.begin();
  if (first_fault_.empty() || static_cast<size_t>(position) < stores_above_fault_) return;
  fail(ErrorKind::failed, "{}; its tags come before those of {}, so try again, or give a digest", first_fault_,
       quote(store.folder()));
}

Store Cache::writable() const {
  if (settings_.cache.empty()) {
    fail(ErrorKind::invalid, "there is no home folder to keep a store in; pass --cache DIR or set PREHEAT_CACHE");
  }
  const Store store(settings_.cache, *files_);
  if (!writable_exists_) store.exists();
  return store;
}

Memo Cache::memo() const {
  if (writable_exists_) return Memo(stores_[0]);
  return is_in_use() ? Memo(*files_) : Memo::none(*files_);
}

}  // namespace preheat
