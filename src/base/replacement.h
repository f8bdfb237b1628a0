#pragma once

#include "base/file.h"

namespace preheat {

// New contents for a file that the user named. Whatever happens to the process or the machine, the file has either
// all of its old contents or all of the new. They are written to PATH.partial, so a job that is killed again and again
// leaves one such file. Failures are FileErrors, or ErrorKind::invalid.
class Replacement {
 public:
  explicit Replacement(const std::string& path);
  Replacement(const Replacement&) = delete;
  // Without a commit, it leaves things as they were.
  ~Replacement();

  void append(std::string_view bytes) { file_->append(bytes); }
  void commit();

 private:
  std::string path_;
  std::string partial_;
  std::unique_ptr<File> lock_;
  std::unique_ptr<File> file_;  // until the commit
};

}  // namespace preheat
