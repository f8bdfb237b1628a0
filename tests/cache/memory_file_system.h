#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <random>
#include <set>
#include <thread>

#include "base/file.h"

namespace preheat {

// A disk in memory that tells what was written from what was synced. It has no links, and serves one thread: the
// heartbeats of locks are dropped.
class MemoryFileSystem final : public FileSystem {
 public:
  struct Call {
    std::string_view action;  // the method's name
    const std::string& path;
    bool writes = false;
  };
  // ENOENT as local_file_system() passes it on: a look-up finds nothing, though the file is there.
  static constexpr int kSeemsAbsent = -1;

  // Returns an errno for the call to fail with, or 0. It does not see the calls that it makes itself.
  std::function<int(const Call&)> before_call;
  std::atomic<int64_t> clock = 1'800'000'000 * kNanosecondsPerSecond;
  std::optional<uint64_t> capacity;  // in bytes. A full disk has no room for a new name either.
  std::string network_folder;
  std::string read_only_folder;
  bool has_locks = true;

  MemoryFileSystem();
  // What the next process finds if this one is killed now. `before_call` is not copied.
  MemoryFileSystem(const MemoryFileSystem& other);
  MemoryFileSystem& operator=(const MemoryFileSystem&) = delete;

  void sync_everything();
  // Drops all that was not synced.
  void lose_power();
  // Keeps any of the unsynced changes to folders, and any part of the unsynced data.
  void lose_power(std::mt19937& random);

  // These bypass `before_call`.
  std::map<std::string, std::string_view> contents(const std::string& folder = "") const;
  uint64_t used_bytes() const;
  bool is_locked(const std::string& path) const;
  void flip_byte_unseen(const std::string& path);  // no time shows it

  std::unique_ptr<File> open(const std::string& path) override;
  std::unique_ptr<File> create(const std::string& path, Mode mode) override;
  std::optional<FileStatus> status(const std::string& path) override;
  bool is_writable(const std::string& path) override;
  bool is_on_network(const std::string& path) override;
  std::vector<std::string> list(const std::string& folder) override;
  std::optional<std::string> resolve(const std::string& path) override;
  bool make_folder(const std::string& path) override;
  void sync_folder(const std::string& path) override;
  void rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  void set_modified(const std::string& path, int64_t time) override;
  void set_permissions(const std::string& path, uint32_t permissions) override;
  int64_t now() override { return clock; }

 private:
  class Handle;
  struct Node;
  using Inode = size_t;  // 0 is none

  int ask(const Call& call);
  // False if the file is to seem absent.
  bool admit_look_up(std::string_view action, const std::string& path, bool writes = false);
  void admit(std::string_view action, const std::string& path, bool writes);

  const Node& node(Inode inode) const { return *nodes_[inode]; }
  Node& edit(Inode inode);
  Node& touch(Inode inode);
  Inode find(std::string_view path) const;
  Inode require(std::string_view action, const std::string& path) const;
  Inode require_parent(std::string_view action, const std::string& path) const;
  Inode add_node(std::string_view action, const std::string& path, bool is_folder);
  void change_names(Inode folder, const std::string& removed, const std::string& added, Inode inode);
  void sync_node(Inode inode);
  void add_contents(std::map<std::string, std::string_view>& files, const std::string& path, Inode inode) const;
  FileStatus status_of(Inode inode) const;

  std::vector<std::shared_ptr<Node>> nodes_;  // shared with copies until one is edited
  std::set<Inode> locked_;
  std::thread::id thread_ = std::this_thread::get_id();
};

}  // namespace preheat
