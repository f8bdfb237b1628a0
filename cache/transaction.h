#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/hash.h"
#include "cache/abandoned.h"
#include "cache/lock.h"
#include "cache/store_writer.h"

namespace preheat {

// New files for a store. They are written aside and appear, each one whole, in commit(). What was not committed is
// removed by the destructor or, if the process is killed, by the store's next transaction.
class Transaction {
 public:
  // Creates the store if need be. `while_waiting` is as for StoreLock.
  explicit Transaction(const Store& store, std::function<void()> while_waiting = {});
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  const Store& store() const { return store_; }

  pb::Blob add_blob(std::string_view bytes);
  // A blob from elsewhere. Returns false, and adds nothing, if the bytes are needed and do not have its digests.
  bool copy_blob(const pb::Blob& blob, const Bytes& bytes);

  // A weight pack, in pieces. The memo will vouch for it, so that not even its first load has to read it.
  void append_to_pack(std::string_view piece);
  pb::Blob finish_pack();

  void add_file(const std::string& path, std::string_view bytes);

  // From here until this is destroyed, nothing is collected and no other transaction commits.
  void lock();
  // Locks, and makes a file that the store has already durable: its writer may have been killed before syncing it.
  void rely_on(const std::string& path);
  // Locks, and makes what was added so far visible and durable. A file that names others goes into a later commit than
  // they do.
  void commit();

  // Tells the size limit that the next commit leaves something without its tag or pin.
  void note_release() { releases_ = true; }

 private:
  struct Pending {
    std::string path;
    uint64_t size = 0;
    std::string temporary_path;  // empty where the store has the file already
    Bytes existing;              // then its contents, in case it is collected before the commit
    std::optional<FileStatus> vouched_status;
  };

  struct OpenPack {
    std::string temporary_path;
    std::unique_ptr<File> file;
    Hasher hasher;
    uint64_t size = 0;
  };

  std::string next_temporary_path();
  OpenPack& open_pack();
  bool keep_existing(const pb::Blob& blob);
  Pending seal_blob(const std::string& path, const std::string& temporary_path, File& file);
  Pending write_blob(const std::string& path, std::string_view bytes);
  void vouch_for(const Pending& blob) const;

  Store store_;
  FileSystem& files_;
  StoreWriter writer_;
  std::function<void()> while_waiting_;
  std::optional<StoreLock> lock_;
  ClaimedFile owner_;  // the temporary files' paths start with its own
  int temporary_count_ = 0;
  std::unique_ptr<OpenPack> pack_;
  std::vector<Pending> pending_;
  std::set<std::string> synced_folders_;  // since lock()
  bool releases_ = false;
};

// Removes the temporary files of dead transactions. Returns whether a live one is between lock() and its end.
bool sweep_transactions(const Store& store);

}  // namespace preheat
