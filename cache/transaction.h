#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "cache/store.h"

namespace preheat {

// New files for a store. They are written aside and appear, each one whole, in commit(). What was not committed is
// removed by the destructor or, if the process is killed, by the store's next transaction.
class Transaction {
 public:
  // Creates the store if need be.
  explicit Transaction(const Store& store);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  pb::Blob add_blob(std::string_view bytes);

  // A weight pack, in pieces. The memo will vouch for it, so that not even its first load has to read it.
  void append_to_pack(std::string_view piece);
  pb::Blob finish_pack();

  // Returns the digest, which is its name.
  std::string add_named_by_digest(Area area, std::string_view bytes);
  void add_file(const std::string& path, std::string_view bytes);

  // Makes what was added so far visible and durable. A file that names others goes into a later commit than they do.
  void commit();

 private:
  struct Pending {
    std::string temporary_path;  // empty where the store has the file already
    std::string path;
    std::optional<FileStatus> vouched_status;
  };

  struct OpenPack {
    std::string temporary_path;
    std::unique_ptr<File> file;
    Hasher hasher;
    uint64_t size = 0;
  };

  void claim_name();
  std::string next_temporary_path();
  OpenPack& open_pack();
  void vouch_for(const Pending& pack) const;

  Store store_;
  FileSystem& files_;
  std::string owner_path_;  // locked while this lives; the temporary files' paths start with it
  std::unique_ptr<File> owner_;
  int temporary_count_ = 0;
  std::unique_ptr<OpenPack> pack_;
  std::vector<Pending> pending_;
};

}  // namespace preheat
