#include "cache/abandoned.h"

#include <random>

#include "base/error.h"

namespace preheat {
namespace {

// Where a lock cannot show that an owner is dead, age does.
constexpr int64_t kLongestClaim = 24 * 3600 * kNanosecondsPerSecond;
// Some FUSE file systems never show one inode by path and by descriptor, and would fail every try.
constexpr int kMostClaims = 3;

// Another process may sweep the file away before it is locked.
bool lock_in_place(FileSystem& files, const ClaimedFile& claimed) {
  try {
    if (!claimed.file->try_lock()) return false;
    const std::optional<FileStatus> named = files.status(claimed.path);
    return named && named->inode == claimed.file->status().inode;
  } catch (const FileError&) {
    return true;  // where nobody can lock, only age gets a file swept
  }
}

}  // namespace

ClaimedFile claim_file(FileSystem& files, const std::string& prefix, std::string_view suffix,
                       const std::function<std::unique_ptr<File>(const std::string&)>& create) {
  std::random_device random;
  for (int tries = 1;; ++tries) {
    ClaimedFile claimed = {fmt::format("{}{:08x}{:08x}{}", prefix, random(), random(), suffix)};
    claimed.file = create(claimed.path);
    if (lock_in_place(files, claimed) || tries == kMostClaims) return claimed;
    files.remove(claimed.path);
  }
}

bool remove_if_abandoned(FileSystem& files, const std::string& path, const std::string& claimed_path, bool on_network) {
  try {
    const std::optional<FileStatus> status = files.status(claimed_path);
    std::unique_ptr<File> claim;
    if (status && status->regular && status->modified >= files.now() - kLongestClaim) {
      // A network's locks may not reach from one machine to the next.
      if (on_network) return false;
      claim = files.open(claimed_path);
      if (claim && !claim->try_lock()) return false;
    }
    remove_tree(files, path);
    return true;
  } catch (const FileError&) {
    return false;  // no way to tell whether its owner lives
  }
}

}  // namespace preheat
