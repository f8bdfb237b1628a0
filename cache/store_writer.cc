#include "cache/store_writer.h"

#include <cerrno>

namespace preheat {
namespace {

constexpr uint32_t kReadByAll = 0444;
constexpr uint32_t kEnteredByAll = 0555;

void open_to_all(FileSystem& files, const std::string& path) {
  const std::optional<FileStatus> status = files.status(path);
  if (!status) return;
  const uint32_t wanted = status->permissions | (status->folder ? kEnteredByAll : kReadByAll);
  try {
    if (wanted != status->permissions) files.set_permissions(path, wanted);
  } catch (const FileError& error) {
    if (error.error_number() != ENOENT) throw;  // another process has removed it
  }
}

// The folder comes last: a store counts as shared once its root is.
void open_tree_to_all(FileSystem& files, const std::string& path) {
  const std::optional<std::string> folder = files.resolve(path);
  if (!folder) return;
  for (const std::string& name : files.list(*folder)) {
    const std::string child = *folder + "/" + name;
    const std::optional<FileStatus> status = files.status(child);
    if (status && status->folder) {
      if (files.resolve(child) == child) open_tree_to_all(files, child);
    } else {
      open_to_all(files, child);
    }
  }
  open_to_all(files, *folder);
}

void make_shared_folders(FileSystem& files, const std::string& path) {
  if (files.status(path)) return;
  if (folder_of(path) != path) make_shared_folders(files, folder_of(path));
  make_folders(files, path);
  open_to_all(files, path);
}

}  // namespace

StoreWriter::StoreWriter(const Store& store) : store_(store) {
  if (!store.exists()) make_folders(store.files(), store.root());
  is_shared_ = store.is_shared();
}

std::unique_ptr<File> StoreWriter::create(const std::string& path, FileSystem::Mode mode) const {
  FileSystem& files = store_.files();
  std::unique_ptr<File> file;
  try {
    file = files.create(path, mode);
  } catch (const FileError& error) {
    const int number = error.error_number();
    if (number == ENOENT || number == ENOTDIR) {
      make_folder(folder_of(path));
    } else if (number == EISDIR || number == ELOOP || number == ENXIO) {  // a folder, a link, a pipe
      remove_tree(files, path);
    } else {
      throw;
    }
    file = files.create(path, mode);
  }
  if (is_shared_) open_to_all(files, path);
  return file;
}

void StoreWriter::make_folder(const std::string& path) const {
  if (path.size() <= store_.root().size()) return;
  FileSystem& files = store_.files();
  const std::optional<FileStatus> status = files.status(path);
  if (!status || !status->folder) {
    make_folder(folder_of(path));
    // A stray file, or a link that leads nowhere.
    if (!files.make_folder(path) && !files.status(path).value_or(FileStatus()).folder) {
      files.remove(path);
      files.make_folder(path);
    }
  }
  if (is_shared_) open_to_all(files, path);
}

void StoreWriter::rename(const std::string& from, const std::string& to) const {
  try {
    store_.files().rename(from, to);
  } catch (const FileError& error) {
    if (error.error_number() != EISDIR) throw;
    remove_tree(store_.files(), to);
    store_.files().rename(from, to);
  }
}

void StoreWriter::apply_permissions(const std::string& folder) const {
  if (is_shared_) open_tree_to_all(store_.files(), folder);
}

void sync_name(const Store& store, const std::string& path) {
  for (std::string folder = folder_of(path); folder.size() >= store.root().size(); folder = folder_of(folder)) {
    if (store.files().status(folder)) store.files().sync_folder(folder);
  }
}

void share_store(const Store& store) {
  FileSystem& files = store.files();
  const bool existed = store.exists();
  make_shared_folders(files, store.root());
  if (const auto folder = files.resolve(store.folder())) open_to_all(files, *folder);
  if (existed && !store.is_shared()) open_tree_to_all(files, store.root());
}

}  // namespace preheat
