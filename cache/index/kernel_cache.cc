#include "index/kernel_cache.h"

#include <rocksdb/db.h>
#include <rocksdb/env.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "cache/lock.h"
#include "cache/node.h"
#include "cache/store_writer.h"
#include "manage/catalogue.h"

namespace preheat {
namespace {

constexpr std::chrono::seconds kCompactionWait{5};
// Past this it starts afresh, since a store may have no size limit and a node's store never has one.
constexpr uint64_t kMostIndexBytes = uint64_t{1} << 30;

class SilentLogger final : public rocksdb::Logger {
 public:
  using Logger::Logv;
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
};

// For a database that is open for milliseconds at a time.
rocksdb::Options database_options() {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.info_log = std::make_shared<SilentLogger>();
  options.compaction_style = rocksdb::kCompactionStyleUniversal;
  options.allow_fallocate = false;
  options.max_file_opening_threads = 1;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  return options;
}

// RocksDB would wait for ever on a pipe.
bool has_only_plain_files(const Store& store) {
  return std::ranges::all_of(store.files().list(store.index_folder()), [&](const std::string& name) {
    const std::optional<FileStatus> status = store.files().status(store.index_folder() + "/" + name);
    return !status || status->regular || status->folder;
  });
}

rocksdb::Status open_to_read(const Store& store, std::unique_ptr<rocksdb::DB>& database) {
  if (!has_only_plain_files(store)) return rocksdb::Status::Corruption("it holds a pipe or a device");
  rocksdb::DB* opened = nullptr;
  rocksdb::Status status = rocksdb::DB::OpenForReadOnly(database_options(), store.index_folder(), &opened);
  database.reset(opened);
  return status;
}

rocksdb::Status read_objects(const Store& store, std::span<const std::string> keys,
                             std::vector<std::optional<std::string>>& objects) {
  std::unique_ptr<rocksdb::DB> database;
  rocksdb::Status status = open_to_read(store, database);
  for (size_t i = 0; status.ok() && i < keys.size(); ++i) {
    std::string object;
    const rocksdb::Status found = database->Get({}, keys[i], &object);
    if (found.ok()) objects[i] = std::move(object);
    if (!found.IsNotFound()) status = found;
  }
  return status;
}

// Closing cancels a compaction, so without this wait every build would add a file for good.
void await_compaction(rocksdb::DB& database) {
  const auto count = [&](const std::string& property) {
    uint64_t value = 0;
    database.GetIntProperty(property, &value);
    return value;
  };
  const auto deadline = std::chrono::steady_clock::now() + kCompactionWait;
  do {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  } while (count(rocksdb::DB::Properties::kNumRunningCompactions) > 0 && std::chrono::steady_clock::now() < deadline);
}

rocksdb::Status write_objects(const std::string& folder, std::span<const KernelCache::Item> items) {
  rocksdb::DB* opened = nullptr;
  rocksdb::Status status = rocksdb::DB::Open(database_options(), folder, &opened);
  const std::unique_ptr<rocksdb::DB> database(opened);
  rocksdb::WriteOptions straight_to_a_table;
  straight_to_a_table.disableWAL = true;
  for (size_t i = 0; status.ok() && i < items.size(); ++i) {
    status = database->Put(straight_to_a_table, items[i].key, items[i].object);
  }
  if (status.ok()) status = database->Flush({});
  if (status.ok()) await_compaction(*database);
  return status;
}

// As far as they can be read.
rocksdb::Status read_all(const Store& store, std::vector<KernelCache::Item>& items) {
  std::unique_ptr<rocksdb::DB> database;
  const rocksdb::Status status = open_to_read(store, database);
  if (!status.ok()) return status;
  const std::unique_ptr<rocksdb::Iterator> cursor(database->NewIterator({}));
  for (cursor->SeekToFirst(); cursor->Valid(); cursor->Next()) {
    items.push_back({cursor->key().ToString(), cursor->value().ToString()});
  }
  return cursor->status();
}

rocksdb::Status write_to(const Store& store, std::span<const KernelCache::Item> items, bool afresh) {
  const StoreWriter writer(store);
  if (afresh || !has_index(store) || !has_only_plain_files(store)) remove_index(store);
  writer.make_folder(store.index_folder());
  rocksdb::Status status = write_objects(store.index_folder(), items);
  writer.apply_permissions(store.index_folder());
  return status;
}

}  // namespace

KernelCache::KernelCache(const Store& store, std::function<void(const std::string&)> warn)
    : store_(node_store_for(store)), warn_(std::move(warn)) {}

std::string KernelCache::key_of(const std::string& toolchain_identity, const std::string& source) {
  return "kernel/" + sha256(sha256(toolchain_identity) + source);
}

std::vector<std::optional<std::string>> KernelCache::get(std::span<const std::string> keys) const {
  std::vector<std::optional<std::string>> objects(keys.size());
  try {
    if (keys.empty() || !store_ || !has_index(*store_)) return objects;
    const StoreLock lock(*store_, kIndexLock);
    if (!lock.held() || !has_index(*store_)) return objects;
    const rocksdb::Status status = read_objects(*store_, keys, objects);
    if (status.ok()) return objects;
    warn_(
        fmt::format("starting a new kernel cache, since the old one cannot be read: {}", printable(status.ToString())));
    remove_index(*store_);
  } catch (const FileError& error) {
    warn_(fmt::format("the kernel cache cannot be read: {}", error.what()));
  }
  return objects;
}

void KernelCache::put(std::span<const Item> items) const {
  if (items.empty() || !store_) return;
  std::string problem = "it could not be locked";
  try {
    const StoreLock lock(*store_, kIndexLock);
    if (lock.held()) {
      rocksdb::Status status = write_to(*store_, items, index_bytes(*store_) > kMostIndexBytes);
      if (!status.ok() && !status.IsNoSpace()) status = write_to(*store_, items, true);
      if (status.ok()) return;
      problem = printable(status.ToString());
    }
  } catch (const FileError& error) {
    problem = error.what();
  }
  warn_("the compiled kernels were not added to the kernel cache: " + problem);
}

std::optional<std::string> KernelCache::check() const {
  if (!store_ || !has_index(*store_)) return std::nullopt;
  const StoreLock lock(*store_, kIndexLock);
  if (!lock.held() || !has_index(*store_)) return std::nullopt;
  std::vector<Item> items;
  const rocksdb::Status status = read_all(*store_, items);
  return status.ok() ? std::nullopt : std::optional(printable(status.ToString()));
}

void KernelCache::rebuild() const {
  if (!store_ || !has_index(*store_)) return;
  const StoreLock lock(*store_, kIndexLock);
  if (!lock.held()) return warn_("the kernel cache was not rebuilt: it could not be locked");
  std::vector<Item> items;
  read_all(*store_, items).PermitUncheckedError();
  const rocksdb::Status status = write_to(*store_, items, true);
  if (!status.ok()) warn_("the kernel cache was not rebuilt: " + printable(status.ToString()));
}

}  // namespace preheat
