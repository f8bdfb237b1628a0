#include "memory_file_system.h"

#include <algorithm>
#include <cerrno>
#include <utility>

namespace preheat {
namespace {

constexpr size_t kRoot = 1;

using Names = std::map<std::string, size_t, std::less<>>;

// To one folder. A rename within it is one change, and one between folders two.
struct Change {
  std::string removed;
  std::string added;
  size_t inode = 0;

  void apply_to(Names& names) const {
    names.erase(removed);
    if (!added.empty()) names[added] = inode;
  }
};

bool is_within(const std::string& path, const std::string& folder) {
  return !folder.empty() && path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

}  // namespace

struct MemoryFileSystem::Node {
  bool is_folder = false;
  uint32_t permissions = 0;
  int64_t modified = 0;
  int64_t changed = 0;
  std::string data;
  std::string synced_data;
  Names names;
  Names synced_names;
  std::vector<Change> unsynced_changes;

  bool is_synced() const { return unsynced_changes.empty() && data == synced_data; }
};

class MemoryFileSystem::Handle final : public File {
 public:
  Handle(MemoryFileSystem& files, std::string path, Inode inode, std::optional<Mode> mode)
      : files_(files), path_(std::move(path)), inode_(inode), mode_(mode) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() override {
    if (holds_lock_) files_.locked_.erase(inode_);
  }

  FileStatus status() const override {
    files_.admit("status", path_, false);
    return files_.status_of(inode_);
  }

  bool has_reliable_times() const override { return files_.ask({"has_reliable_times", path_}) == 0; }
  std::string read() override { return data_for("read"); }
  Bytes map() const override { return Bytes::own(data_for("map")); }

  void append(std::string_view bytes) override {
    if (!mode_) throw FileError("append", path_, EBADF);
    int error = files_.ask({"append", path_, true});
    const uint64_t size = files_.node(inode_).data.size();
    if (mode_ == Mode::append) position_ = size;
    uint64_t room = error == 0 ? bytes.size() : error == ENOSPC || error == EDQUOT ? bytes.size() / 2 : 0;
    if (error == 0 && files_.capacity) {
      room = *files_.capacity - std::min(*files_.capacity, files_.used_bytes()) + size - std::min(size, position_);
      if (room < bytes.size()) error = ENOSPC;
    }
    if (const std::string_view written = bytes.substr(0, room); !written.empty()) {
      std::string& data = files_.touch(inode_).data;
      data.resize(std::max(size, position_ + written.size()));
      data.replace(position_, written.size(), written);
      position_ += written.size();
    }
    if (error != 0) throw FileError("append", path_, error == kSeemsAbsent ? ENOENT : error);
  }

  void sync() override {
    files_.admit("sync", path_, mode_.has_value());
    files_.sync_node(inode_);
  }

  bool try_lock() override {
    files_.admit("try_lock", path_, false);
    if (!files_.has_locks) throw FileError("try_lock", path_, ENOLCK);
    holds_lock_ = holds_lock_ || files_.locked_.insert(inode_).second;
    return holds_lock_;
  }

 private:
  const std::string& data_for(std::string_view action) const {
    files_.admit(action, path_, false);
    if (files_.node(inode_).is_folder) throw FileError(action, path_, EISDIR);
    return files_.node(inode_).data;
  }

  MemoryFileSystem& files_;
  const std::string path_;
  const Inode inode_;
  const std::optional<Mode> mode_;  // none for reading
  uint64_t position_ = 0;
  bool holds_lock_ = false;
};

MemoryFileSystem::MemoryFileSystem()
    : nodes_{std::make_shared<Node>(), std::make_shared<Node>(Node{.is_folder = true, .permissions = 0755})} {}

MemoryFileSystem::MemoryFileSystem(const MemoryFileSystem& other)
    : clock(other.clock.load()),
      capacity(other.capacity),
      network_folder(other.network_folder),
      read_only_folder(other.read_only_folder),
      has_locks(other.has_locks),
      nodes_(other.nodes_) {}

void MemoryFileSystem::sync_everything() {
  for (Inode inode = kRoot; inode < nodes_.size(); ++inode) sync_node(inode);
}

void MemoryFileSystem::lose_power() {
  for (Inode inode = kRoot; inode < nodes_.size(); ++inode) {
    if (node(inode).is_synced()) continue;
    Node& lost = edit(inode);
    lost.data = lost.synced_data;
    lost.names = lost.synced_names;
    lost.unsynced_changes.clear();
  }
}

void MemoryFileSystem::lose_power(std::mt19937& random) {
  for (Inode inode = kRoot; inode < nodes_.size(); ++inode) {
    if (node(inode).is_synced()) continue;
    Node& torn = edit(inode);
    for (const Change& change : torn.unsynced_changes) {
      if (random() % 2 == 0) change.apply_to(torn.synced_names);
    }
    const std::string start = torn.data.substr(0, random() % (torn.data.size() + 1));
    const std::string zero_filled = start + std::string(torn.data.size() - start.size(), '\0');
    const std::vector<std::string> outcomes = {torn.synced_data, torn.data, start, zero_filled};
    torn.synced_data = outcomes[random() % outcomes.size()];
  }
  lose_power();
}

std::map<std::string, std::string_view> MemoryFileSystem::contents(const std::string& folder) const {
  std::map<std::string, std::string_view> files;
  if (const Inode inode = find(folder)) add_contents(files, folder, inode);
  return files;
}

uint64_t MemoryFileSystem::used_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [path, data] : contents()) bytes += data.size();
  return bytes;
}

bool MemoryFileSystem::is_locked(const std::string& path) const { return locked_.contains(find(path)); }

void MemoryFileSystem::flip_byte_unseen(const std::string& path) {
  Node& file = edit(require("damage", path));
  file.data.at(file.data.size() / 2) ^= 1;
  file.synced_data = file.data;
}

std::unique_ptr<File> MemoryFileSystem::open(const std::string& path) {
  const Inode inode = admit_look_up("open", path) ? find(path) : 0;
  return inode == 0 ? nullptr : std::make_unique<Handle>(*this, path, inode, std::nullopt);
}

std::unique_ptr<File> MemoryFileSystem::create(const std::string& path, Mode mode) {
  admit("create", path, true);
  Inode inode = find(path);
  if (inode == 0) inode = add_node("create", path, false);
  if (node(inode).is_folder) throw FileError("create", path, EISDIR);
  if (mode == Mode::truncate) touch(inode).data.clear();
  return std::make_unique<Handle>(*this, path, inode, mode);
}

std::optional<FileStatus> MemoryFileSystem::status(const std::string& path) {
  const Inode inode = admit_look_up("status", path) ? find(path) : 0;
  return inode == 0 ? std::nullopt : std::optional(status_of(inode));
}

bool MemoryFileSystem::is_writable(const std::string& path) {
  return ask({"is_writable", path}) == 0 && find(path) != 0 && !is_within(path, read_only_folder);
}

bool MemoryFileSystem::is_on_network(const std::string& path) {
  admit("is_on_network", path, false);
  require("is_on_network", path);
  return is_within(path, network_folder);
}

std::vector<std::string> MemoryFileSystem::list(const std::string& folder) {
  std::vector<std::string> names;
  if (!admit_look_up("list", folder)) return names;
  for (const auto& [name, inode] : node(find(folder)).names) names.push_back(name);
  return names;
}

std::optional<std::string> MemoryFileSystem::resolve(const std::string& path) {
  return admit_look_up("resolve", path) && find(path) != 0 ? std::optional(path) : std::nullopt;
}

bool MemoryFileSystem::make_folder(const std::string& path) {
  admit("make_folder", path, true);
  if (find(path) != 0) return false;
  add_node("make_folder", path, true);
  return true;
}

void MemoryFileSystem::sync_folder(const std::string& path) {
  if (const int error = ask({"sync_folder", path, true})) {
    throw FileError("sync_folder", path, error == kSeemsAbsent ? ENOENT : error);
  }
  sync_node(require("sync_folder", path));
}

void MemoryFileSystem::rename(const std::string& from, const std::string& to) {
  admit("rename", to, true);
  const Inode inode = require("rename", from);
  const Inode parent = require_parent("rename", to);
  const Inode replaced = find(to);
  if (replaced == inode) return;
  if (replaced != 0 && node(replaced).is_folder != node(inode).is_folder) {
    throw FileError("rename", to, node(replaced).is_folder ? EISDIR : ENOTDIR);
  }
  if (!node(replaced).names.empty()) throw FileError("rename", to, ENOTEMPTY);
  const Inode old_parent = find(folder_of(from));
  if (old_parent != parent) change_names(old_parent, file_name_of(from), "", 0);
  change_names(parent, old_parent == parent ? file_name_of(from) : "", file_name_of(to), inode);
  edit(inode).changed = std::max(now(), node(inode).changed + 1);
}

void MemoryFileSystem::remove(const std::string& path) {
  const Inode inode = admit_look_up("remove", path, true) ? find(path) : 0;
  if (inode == 0) return;
  if (!node(inode).names.empty()) throw FileError("remove", path, ENOTEMPTY);
  change_names(find(folder_of(path)), file_name_of(path), "", 0);
}

void MemoryFileSystem::set_modified(const std::string& path, int64_t time) {
  if (std::this_thread::get_id() != thread_) return;
  admit("set_modified", path, true);
  touch(require("set_modified", path)).modified = time;
}

void MemoryFileSystem::set_permissions(const std::string& path, uint32_t permissions) {
  admit("set_permissions", path, true);
  Node& changed = edit(require("set_permissions", path));
  changed.permissions = permissions;
  changed.changed = std::max(now(), changed.changed + 1);
}

int MemoryFileSystem::ask(const Call& call) {
  if (!before_call) return 0;
  std::function<int(const Call&)> hook = std::exchange(before_call, nullptr);
  const int error = hook(call);
  before_call = std::move(hook);
  return error;
}

bool MemoryFileSystem::admit_look_up(std::string_view action, const std::string& path, bool writes) {
  const int error = ask({action, path, writes});
  if (error > 0) throw FileError(action, path, error);
  if (writes && is_within(path, read_only_folder)) throw FileError(action, path, EROFS);
  return error == 0;
}

void MemoryFileSystem::admit(std::string_view action, const std::string& path, bool writes) {
  if (!admit_look_up(action, path, writes)) throw FileError(action, path, ENOENT);
}

MemoryFileSystem::Node& MemoryFileSystem::edit(Inode inode) {
  if (nodes_[inode].use_count() > 1) nodes_[inode] = std::make_shared<Node>(node(inode));
  return *nodes_[inode];
}

MemoryFileSystem::Node& MemoryFileSystem::touch(Inode inode) {
  Node& touched = edit(inode);
  touched.modified = now();
  touched.changed = std::max(now(), touched.changed + 1);
  return touched;
}

MemoryFileSystem::Inode MemoryFileSystem::find(std::string_view path) const {
  Inode inode = kRoot;
  while (inode != 0 && !path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(path.size(), name.size() + 1));
    if (name.empty() || name == ".") continue;
    const auto found = node(inode).names.find(name);
    inode = found == node(inode).names.end() ? 0 : found->second;
  }
  return inode;
}

MemoryFileSystem::Inode MemoryFileSystem::require(std::string_view action, const std::string& path) const {
  const Inode inode = find(path);
  if (inode == 0) throw FileError(action, path, ENOENT);
  return inode;
}

MemoryFileSystem::Inode MemoryFileSystem::require_parent(std::string_view action, const std::string& path) const {
  const Inode parent = find(folder_of(path));
  if (!node(parent).is_folder) throw FileError(action, path, parent == 0 ? ENOENT : ENOTDIR);
  return parent;
}

MemoryFileSystem::Inode MemoryFileSystem::add_node(std::string_view action, const std::string& path, bool is_folder) {
  const Inode parent = require_parent(action, path);
  if (capacity && used_bytes() >= *capacity) throw FileError(action, path, ENOSPC);
  nodes_.push_back(std::make_shared<Node>(Node{is_folder, is_folder ? 0700U : 0600U, now(), now()}));
  change_names(parent, "", file_name_of(path), nodes_.size() - 1);
  return nodes_.size() - 1;
}

void MemoryFileSystem::change_names(Inode folder, const std::string& removed, const std::string& added, Inode inode) {
  Node& parent = touch(folder);
  parent.unsynced_changes.push_back({removed, added, inode});
  parent.unsynced_changes.back().apply_to(parent.names);
}

void MemoryFileSystem::sync_node(Inode inode) {
  if (node(inode).is_synced()) return;
  Node& synced = edit(inode);
  synced.synced_data = synced.data;
  for (const Change& change : std::exchange(synced.unsynced_changes, {})) change.apply_to(synced.synced_names);
}

void MemoryFileSystem::add_contents(std::map<std::string, std::string_view>& files, const std::string& path,
                                    Inode inode) const {
  if (!node(inode).is_folder) files.emplace_hint(files.end(), path, node(inode).data);
  for (const auto& [name, child] : node(inode).names) add_contents(files, path + "/" + name, child);
}

FileStatus MemoryFileSystem::status_of(Inode inode) const {
  const Node& one = node(inode);
  return {1, inode, one.data.size(), one.modified, one.changed, one.permissions, !one.is_folder, one.is_folder, true};
}

}  // namespace preheat
