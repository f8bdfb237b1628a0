#include "cache/transaction.h"

#include <random>
#include <set>

#include "base/error.h"
#include "cache/lookup.h"
#include "cache/memo.h"

namespace preheat {
namespace {

// The memo normally waits for a file to age, since a write in the same clock tick would leave its times alone. A pack
// that is dated back needs no wait: any write moves its modification time to the present.
constexpr int64_t kBackdating = 10 * kNanosecondsPerSecond;

// A temporary file is "OWNER.N", and the owner's own lock file is "OWNER".
void sweep_abandoned(FileSystem& files, const std::string& folder) {
  for (const std::string& name : files.list(folder)) {
    try {
      const std::string owner_path = folder + "/" + name.substr(0, name.find('.'));
      std::unique_ptr<File> owner;
      if (files.status(owner_path)) owner = files.create(owner_path, FileSystem::Mode::keep);
      if (!owner || owner->try_lock()) files.remove(folder + "/" + name);
    } catch (const FileError&) {
      // Junk, or no way to tell whether its owner lives.
    }
  }
}

pb::Blob make_blob(std::string sha256, std::string xxh3, uint64_t size) {
  pb::Blob blob;
  blob.set_sha256(std::move(sha256));
  blob.set_xxh3(std::move(xxh3));
  blob.set_size(size);
  return blob;
}

}  // namespace

Transaction::Transaction(const Store& store) : store_(store), files_(store.files()) {
  const std::string folder = store_.root() + "/tmp";
  make_folders(files_, folder);
  sweep_abandoned(files_, folder);
  claim_name();
}

void Transaction::claim_name() {
  std::random_device random;
  while (true) {
    owner_path_ = fmt::format("{}/tmp/{:08x}{:08x}", store_.root(), random(), random());
    owner_ = files_.create(owner_path_, FileSystem::Mode::keep);
    try {
      // Another process may sweep the file away before it is locked.
      if (!owner_->try_lock()) continue;
      const std::optional<FileStatus> named = files_.status(owner_path_);
      if (named && named->inode == owner_->status().inode) return;
    } catch (const FileError&) {
      return;  // where nobody can lock, nobody sweeps
    }
  }
}

Transaction::~Transaction() {
  try {
    for (int i = 0; i < temporary_count_; ++i) files_.remove(fmt::format("{}.{}", owner_path_, i));
    files_.remove(owner_path_);
  } catch (const FileError&) {
    // The next transaction sweeps.
  }
}

std::string Transaction::next_temporary_path() { return fmt::format("{}.{}", owner_path_, temporary_count_++); }

pb::Blob Transaction::add_blob(std::string_view bytes) {
  return make_blob(add_named_by_digest(Area::blobs, bytes), xxh3(bytes), bytes.size());
}

Transaction::OpenPack& Transaction::open_pack() {
  if (!pack_) {
    auto pack = std::make_unique<OpenPack>();
    pack->temporary_path = next_temporary_path();
    pack->file = files_.create(pack->temporary_path, FileSystem::Mode::truncate);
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
  pb::Blob blob = make_blob(pack->hasher.sha256(), pack->hasher.xxh3(), pack->size);
  Pending pending = {.path = store_.path_of(Area::blobs, blob.sha256())};
  if (has_intact_blob(store_, blob)) {
    // Keeping the old file lets running processes go on sharing its pages with new ones.
    files_.remove(pack->temporary_path);
  } else {
    pack->file->sync();
    files_.set_modified(pack->temporary_path, files_.now() - kBackdating);
    pending.temporary_path = pack->temporary_path;
    if (pack->file->has_reliable_times()) pending.vouched_status = pack->file->status();
  }
  pending_.push_back(std::move(pending));
  return blob;
}

std::string Transaction::add_named_by_digest(Area area, std::string_view bytes) {
  std::string digest = sha256(bytes);
  add_file(store_.path_of(area, digest), bytes);
  return digest;
}

void Transaction::add_file(const std::string& path, std::string_view bytes) {
  const std::string temporary_path = next_temporary_path();
  const std::unique_ptr<File> file = files_.create(temporary_path, FileSystem::Mode::truncate);
  file->append(bytes);
  file->sync();
  pending_.push_back({temporary_path, path});
}

void Transaction::vouch_for(const Pending& pack) const {
  const std::optional<FileStatus> status = files_.status(pack.path);
  if (!status) return;
  FileStatus expected = *pack.vouched_status;
  expected.changed = status->changed;  // the rename moved it
  if (*status == expected) Memo(store_).remember(*status, file_name_of(pack.path));
}

void Transaction::commit() {
  std::set<std::string> folders;
  for (const Pending& pending : pending_) folders.insert(folder_of(pending.path));
  for (const std::string& folder : folders) make_folders(files_, folder);
  for (const Pending& pending : pending_) {
    if (!pending.temporary_path.empty()) files_.rename(pending.temporary_path, pending.path);
    if (pending.vouched_status) vouch_for(pending);
  }
  for (const std::string& folder : folders) files_.sync_folder(folder);
  pending_.clear();
}

}  // namespace preheat
