#include "cache/memo.h"

#include "base/error.h"
#include "base/hash.h"

namespace preheat {
namespace {

// A second write within one tick of the file system's clock changes no time, and the coarsest clocks tick in seconds.
constexpr int64_t kSettlingTime = 2 * kNanosecondsPerSecond;

std::string record_path(const std::string& folder, const FileStatus& status) {
  return fmt::format("{}/{:x}-{:x}", folder, status.device, status.inode);
}

pb::FileDigest make_record(const FileStatus& status, const std::string& sha256) {
  pb::FileDigest record;
  record.set_device(status.device);
  record.set_inode(status.inode);
  record.set_size(status.size);
  record.set_modified(status.modified);
  record.set_changed(status.changed);
  record.set_sha256(sha256);
  return record;
}

bool describes(const pb::FileDigest& record, const FileStatus& status) {
  return record.device() == status.device && record.inode() == status.inode && record.size() == status.size &&
         record.modified() == status.modified && record.changed() == status.changed && is_sha256(record.sha256());
}

}  // namespace

Memo::Memo(const Store& store) : files_(store.files()) {
  try {
    const std::optional<FileStatus> root = files_.status(store.root());
    if (!root) return;  // a mere look-up does not create a store
    if (root->mine) folders_.push_back(store.root() + "/memo");
    if (root->mine && files_.is_writable(store.root())) return;
    if (const auto own = user_cache_folder()) folders_.push_back(Store(*own, files_).root() + "/memo");
  } catch (const FileError&) {
    // Whatever reads the store next reports it.
  }
}

std::optional<std::string> Memo::recall(const FileStatus& status) const {
  for (const std::string& folder : folders_) {
    try {
      const std::unique_ptr<File> file = files_.open(record_path(folder, status));
      pb::FileDigest record;
      if (file && decode_record(file->read(), record) && describes(record, status)) return record.sha256();
    } catch (const FileError&) {
      // As good as forgotten.
    }
  }
  return std::nullopt;
}

std::optional<FileStatus> Memo::settle(File& file) const {
  const auto is_old = [&](const FileStatus& status) { return status.changed < files_.now() - kSettlingTime; };
  try {
    if (!is_old(file.status()) || !file.has_reliable_times()) return std::nullopt;
    // A write through a mapping changes the times only if it finds the page clean.
    file.sync();
    const FileStatus status = file.status();
    if (is_old(status)) return status;
  } catch (const FileError&) {
    // Not settled, then.
  }
  return std::nullopt;
}

void Memo::remember(const FileStatus& status, const std::string& sha256) const {
  if (folders_.empty()) return;
  try {
    make_folders(files_, folders_.back());
    // In place, since a torn record fails its checksum.
    write_file(files_, record_path(folders_.back(), status), encode_record(make_record(status, sha256)));
  } catch (const FileError&) {
    // The file will be hashed again.
  }
}

void Memo::forget(const FileStatus& status) const {
  for (const std::string& folder : folders_) {
    try {
      files_.remove(record_path(folder, status));
    } catch (const FileError&) {
      // A read-only store.
    }
  }
}

}  // namespace preheat
