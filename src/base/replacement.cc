#include "base/replacement.h"

#include "base/error.h"

namespace preheat {
namespace {

bool lock_where_possible(File& file) {
  try {
    return file.try_lock();
  } catch (const FileError&) {
    return true;  // some cluster file systems have no locks
  }
}

}  // namespace

Replacement::Replacement(const std::string& path)
    : path_(user_file_system().resolve(path).value_or(path)), partial_(path_ + ".partial") {
  FileSystem& files = user_file_system();
  const std::optional<FileStatus> old = files.status(path_);
  if (file_name_of(path).empty() || (old && !old->regular)) {
    fail(ErrorKind::invalid, "cannot write {}: it is a folder, a pipe or a device; give the name of a file",
         quote(path));
  }
  if (!files.status(folder_of(path_)))
    fail(ErrorKind::invalid, "cannot write {}: its folder does not exist; create it", quote(path));
  lock_ = files.create(partial_, FileSystem::Mode::keep);
  // Its last holder may have renamed it since it was opened.
  if (!lock_where_possible(*lock_) || files.status(partial_).value_or(FileStatus()).inode != lock_->status().inode)
    fail(ErrorKind::failed, "another job is writing {}; give each a file of its own", quote(path));
  file_ = files.create(partial_, FileSystem::Mode::truncate);
  if (old && old->mine) files.set_permissions(partial_, old->permissions | 0200);
}

Replacement::~Replacement() {
  try {
    if (file_) user_file_system().remove(partial_);
  } catch (const FileError&) {
    // The next replacement takes it over.
  }
}

void Replacement::commit() {
  file_->sync();
  user_file_system().rename(partial_, path_);
  file_.reset();
  user_file_system().sync_folder(folder_of(path_));
}

}  // namespace preheat
