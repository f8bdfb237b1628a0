#include "cache/transaction.h"

#include <algorithm>

#include "base/error.h"
#include "cache/memo.h"
#include "cache/usage.h"

namespace preheat {
namespace {

// The memo normally waits for a file to age, since a write in the same clock tick would leave its times alone. A pack
// that is dated back needs no wait: any write moves its modification time to the present.
constexpr int64_t kBackdating = 10 * kNanosecondsPerSecond;
// Smaller blobs are checksummed faster than the memo is written.
constexpr uint64_t kSmallestVouchedCopy = 1 << 20;

// Where a lock cannot show that an owner is dead, age does.
constexpr int64_t kLongestCommit = 600 * kNanosecondsPerSecond;

// A transaction's own lock file is "OWNER", its temporary files are "OWNER.N", and this marks its commit.
constexpr std::string_view kCommitSuffix = ".commit";
constexpr size_t kOwnerDigits = 16;

// Up to the root, since whoever made a folder may have died before syncing its parent.
void add_folders_above(std::set<std::string>& folders, const Store& store, const std::string& path) {
  for (std::string folder = folder_of(path); folder.size() >= store.root().size(); folder = folder_of(folder)) {
    folders.insert(folder);
  }
}

bool is_older(FileSystem& files, const std::string& path, int64_t age) {
  const std::optional<FileStatus> status = files.status(path);
  return !status || status->modified < files.now() - age;
}

}  // namespace

bool sweep_transactions(const Store& store) {
  FileSystem& files = store.files();
  const std::string folder = store.root() + "/tmp";
  const std::vector<std::string> names = files.list(folder);
  const bool on_network = !names.empty() && files.is_on_network(folder);
  bool is_committing = false;
  for (const std::string& name : names) {
    const std::string path = folder + "/" + name;
    const std::string owner = name.substr(0, name.find('.'));
    // Any other file is the user's: the folder may have been theirs before it held a store.
    if (owner.size() != kOwnerDigits || !is_hex(owner)) continue;
    if (remove_if_abandoned(files, path, folder + "/" + owner, on_network)) continue;
    is_committing |= name.ends_with(kCommitSuffix) && !is_older(files, path, kLongestCommit);
  }
  return is_committing;
}

Transaction::Transaction(const Store& store, std::function<void()> while_waiting)
    : store_(store), files_(store.files()), writer_(store), while_waiting_(std::move(while_waiting)) {
  sweep_transactions(store_);
  owner_ = claim_file(files_, store_.root() + "/tmp/", "",
                      [&](const std::string& path) { return writer_.create(path, FileSystem::Mode::keep); });
}

Transaction::~Transaction() {
  try {
    if (lock_) files_.remove(owner_.path + std::string(kCommitSuffix));
    for (int i = 0; i < temporary_count_; ++i) files_.remove(fmt::format("{}.{}", owner_.path, i));
    files_.remove(owner_.path);
  } catch (const FileError&) {
    // The next transaction sweeps.
  }
}

std::string Transaction::next_temporary_path() { return fmt::format("{}.{}", owner_.path, temporary_count_++); }

// Keeping the old file lets running processes go on sharing its pages with new ones.
bool Transaction::keep_existing(const pb::Blob& blob) {
  const std::string path = store_.path_of(Area::blobs, blob.sha256());
  const std::unique_ptr<File> file = files_.open(path);
  if (!file) return false;
  const FileStatus status = file->status();
  if (!status.regular || status.size != blob.size()) return false;
  const Bytes bytes = file->map();
  if (xxh3(bytes.view) != blob.xxh3()) return false;
  file->sync();  // it may have been copied here by other means
  pending_.push_back({.path = path, .size = blob.size(), .existing = bytes});
  return true;
}

Transaction::Pending Transaction::seal_blob(const std::string& path, const std::string& temporary_path, File& file) {
  file.sync();
  files_.set_modified(temporary_path, files_.now() - kBackdating);
  const FileStatus status = file.status();
  return {path, status.size, temporary_path, {}, file.has_reliable_times() ? std::optional(status) : std::nullopt};
}

Transaction::Pending Transaction::write_blob(const std::string& path, std::string_view bytes) {
  const std::string temporary_path = next_temporary_path();
  const std::unique_ptr<File> file = writer_.create(temporary_path, FileSystem::Mode::truncate);
  file->append(bytes);
  Pending pending = seal_blob(path, temporary_path, *file);
  if (bytes.size() < kSmallestVouchedCopy) pending.vouched_status.reset();
  return pending;
}

pb::Blob Transaction::add_blob(std::string_view bytes) {
  pb::Blob blob = describe_blob(bytes);
  if (!keep_existing(blob)) pending_.push_back(write_blob(store_.path_of(Area::blobs, blob.sha256()), bytes));
  return blob;
}

bool Transaction::copy_blob(const pb::Blob& blob, const Bytes& bytes) {
  const std::string path = store_.path_of(Area::blobs, blob.sha256());
  const auto is_same = [&](const Pending& other) { return other.path == path && other.size == blob.size(); };
  if (std::ranges::any_of(pending_, is_same) || keep_existing(blob)) return true;
  const Pending pending = write_blob(path, bytes.view);
  // The copy is what is checked, since the original can change.
  const std::unique_ptr<File> copy = files_.open(pending.temporary_path);
  if (!copy) throw FileError("open", pending.temporary_path, ENOENT);
  if (describe_blob(copy->map().view).SerializeAsString() != blob.SerializeAsString()) return false;
  pending_.push_back(pending);
  return true;
}

Transaction::OpenPack& Transaction::open_pack() {
  if (!pack_) {
    auto pack = std::make_unique<OpenPack>();
    pack->temporary_path = next_temporary_path();
    pack->file = writer_.create(pack->temporary_path, FileSystem::Mode::truncate);
    pack_ = std::move(pack);
  }
  return *pack_;
}

void Transaction::append_to_pack(std::string_view piece) {
  OpenPack& pack = open_pack();
  pack.hasher.add(piece);
  pack.file->append(piece);
  pack.size += piece.size();
}

pb::Blob Transaction::finish_pack() {
  open_pack();
  const std::unique_ptr<OpenPack> pack = std::move(pack_);
  pb::Blob blob;
  blob.set_sha256(pack->hasher.sha256());
  blob.set_xxh3(pack->hasher.xxh3());
  blob.set_size(pack->size);
  if (keep_existing(blob)) {
    files_.remove(pack->temporary_path);
  } else {
    pending_.push_back(seal_blob(store_.path_of(Area::blobs, blob.sha256()), pack->temporary_path, *pack->file));
  }
  return blob;
}

void Transaction::add_file(const std::string& path, std::string_view bytes) {
  const std::string temporary_path = next_temporary_path();
  const std::unique_ptr<File> file = writer_.create(temporary_path, FileSystem::Mode::truncate);
  file->append(bytes);
  file->sync();
  pending_.push_back({path, bytes.size(), temporary_path});
}

void Transaction::vouch_for(const Pending& blob) const {
  const std::optional<FileStatus> status = files_.status(blob.path);
  if (!status) return;
  FileStatus expected = *blob.vouched_status;
  expected.changed = status->changed;  // the rename moved it
  if (*status == expected) Memo(store_).remember(blob.path, *status, file_name_of(blob.path));
}

// The lock may not have been granted. A collection that starts from here on sees the mark, and one that has started
// sees the usage change.
void Transaction::lock() {
  if (lock_) return;
  lock_.emplace(store_, kChangesLock, while_waiting_);
  writer_.create(owner_.path + std::string(kCommitSuffix), FileSystem::Mode::keep);
  write_usage(store_, read_usage(store_));
}

void Transaction::rely_on(const std::string& path) {
  lock();
  std::set<std::string> folders;
  add_folders_above(folders, store_, path);
  for (const std::string& folder : folders) {
    if (synced_folders_.insert(folder).second) files_.sync_folder(folder);
  }
}

void Transaction::commit() {
  lock();
  if (pending_.empty() && !releases_) return;
  Usage usage = read_usage(store_);
  if (releases_) usage.kept_bytes = 0;
  std::set<std::string> folders;
  for (Pending& pending : pending_) {
    if (pending.temporary_path.empty() && !files_.status(pending.path)) {
      pending = write_blob(pending.path, pending.existing.view);
    }
    if (usage.bytes && !pending.temporary_path.empty()) *usage.bytes += pending.size;
    writer_.make_folder(folder_of(pending.path));
    add_folders_above(folders, store_, pending.path);
  }
  write_usage(store_, usage);
  for (const Pending& pending : pending_) {
    if (!pending.temporary_path.empty()) writer_.rename(pending.temporary_path, pending.path);
    if (pending.vouched_status) vouch_for(pending);
  }
  for (const std::string& folder : folders) files_.sync_folder(folder);
  synced_folders_.merge(folders);
  pending_.clear();
  releases_ = false;
}

}  // namespace preheat
