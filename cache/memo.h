#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/store.h"

namespace preheat {

// Remembers files' digests by their status, so that a hit does not hash gigabytes. It lives in the store or, where
// that is read-only or another user's, in this user's own cache folder. It never fails: it only forgets.
class Memo {
 public:
  explicit Memo(const Store& store);

  std::optional<std::string> recall(const FileStatus& status) const;

  // The file's status, if any write from now on is sure to change it. Call it before reading the bytes.
  std::optional<FileStatus> settle(File& file) const;

  // `status` must be one that any write since the bytes were read would have changed.
  void remember(const FileStatus& status, const std::string& sha256) const;
  void forget(const FileStatus& status) const;

 private:
  FileSystem& files_;
  std::vector<std::string> folders_;  // all are read; the last is written
};

}  // namespace preheat
