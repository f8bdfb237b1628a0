#include "base/file.h"

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace preheat {

FileError::FileError(std::string_view action, const std::string& path, int error_number, std::string_view fix)
    : Error(ErrorKind::failed,
            fmt::format("cannot {} {}: {}{}{}", action, quote(path), std::generic_category().message(error_number),
                        fix.empty() ? "" : "; ", fix)),
      error_number_(error_number) {}

bool FileError::is_disk_full() const { return error_number_ == ENOSPC || error_number_ == EDQUOT; }

std::string folder_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, slash == 0 ? 1 : slash));
}

std::string file_name_of(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

void make_folders(FileSystem& files, const std::string& path) {
  if (files.status(path)) return;
  const std::string parent = folder_of(path);
  if (parent != path) make_folders(files, parent);
  if (files.make_folder(path)) files.sync_folder(parent);
}

void remove_tree(FileSystem& files, const std::string& path) {
  try {
    return files.remove(path);
  } catch (const FileError& error) {
    if (error.error_number() != ENOTEMPTY) throw;
  }
  for (const std::string& name : files.list(path)) remove_tree(files, path + "/" + name);
  files.remove(path);
}

Bytes read_user_file(const std::string& path) {
  try {
    const std::unique_ptr<File> file = user_file_system().open(path);
    if (!file) throw FileError("open", path, ENOENT);
    return file->status().regular ? file->map() : Bytes::own(file->read());
  } catch (const FileError& error) {
    throw Error(ErrorKind::invalid, error.what());
  }
}

void refuse_lfs_pointer(std::string_view bytes, const std::string& path) {
  if (!bytes.starts_with("version https://git-lfs")) return;
  fail(ErrorKind::invalid, "{} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`", quote(path));
}

void write_file(FileSystem& files, const std::string& path, std::string_view bytes) {
  files.create(path, FileSystem::Mode::truncate)->append(bytes);
}

}  // namespace preheat
