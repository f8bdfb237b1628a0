#include "index/kernel_cache.h"

#include <rocksdb/db.h>
#include <rocksdb/env.h>

#include "base/error.h"
#include "base/hash.h"
#include "cache/lock.h"

namespace preheat {
namespace {

constexpr std::chrono::seconds kCompactionWait{5};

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

std::string index_folder(const Store& store) { return store.root() + "/index"; }

rocksdb::Status read_objects(const std::string& folder, std::span<const std::string> keys,
                             std::vector<std::optional<std::string>>& objects) {
  rocksdb::DB* opened = nullptr;
  rocksdb::Status status = rocksdb::DB::OpenForReadOnly(database_options(), folder, &opened);
  const std::unique_ptr<rocksdb::DB> database(opened);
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

}  // namespace

std::string KernelCache::key_of(const std::string& toolchain_identity, const std::string& source) {
  return "kernel/" + sha256(sha256(toolchain_identity) + source);
}

std::vector<std::optional<std::string>> KernelCache::get(std::span<const std::string> keys) const {
  std::vector<std::optional<std::string>> objects(keys.size());
  const std::string folder = index_folder(store_);
  try {
    if (keys.empty() || !store_.files().status(folder)) return objects;
    const StoreLock lock(store_, "index");
    if (!lock.held()) return objects;
    const rocksdb::Status status = read_objects(folder, keys, objects);
    if (status.ok()) return objects;
    warn_(
        fmt::format("starting a new kernel cache, since the old one cannot be read: {}", printable(status.ToString())));
    remove_folder(store_.files(), folder);
  } catch (const FileError& error) {
    warn_(fmt::format("the kernel cache cannot be read: {}", error.what()));
  }
  return objects;
}

void KernelCache::put(std::span<const Item> items) const {
  if (items.empty()) return;
  std::string problem = "it could not be locked";
  try {
    const StoreLock lock(store_, "index");
    if (lock.held()) {
      const std::string folder = index_folder(store_);
      make_folders(store_.files(), folder);
      rocksdb::Status status = write_objects(folder, items);
      if (status.IsCorruption() || status.IsInvalidArgument()) {
        remove_folder(store_.files(), folder);
        make_folders(store_.files(), folder);
        status = write_objects(folder, items);
      }
      if (status.ok()) return;
      problem = printable(status.ToString());
    }
  } catch (const FileError& error) {
    problem = error.what();
  }
  warn_("the compiled kernels were not added to the kernel cache: " + problem);
}

}  // namespace preheat
