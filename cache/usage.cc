#include "cache/usage.h"

#include <random>

#include "cache/store_writer.h"

namespace preheat {
namespace {

std::string usage_path(const Store& store) { return store.root() + "/usage"; }

// Whoever made the store may have been killed before syncing the folders that lead to it.
void sync_way_to(const Store& store) {
  try {
    for (std::string path = store.root(); path != folder_of(path); path = folder_of(path)) {
      store.files().sync_folder(folder_of(path));
    }
  } catch (const FileError&) {
    // A folder that this user cannot open, and so did not make.
  }
}

}  // namespace

Usage read_usage(const Store& store) {
  pb::Usage record;
  if (!decode_record(read_usage_mark(store), record) || record.bytes() < 0) return {};
  return {record.bytes(), record.kept_bytes()};
}

void write_usage(const Store& store, const Usage& usage) {
  std::random_device random;
  pb::Usage record;
  record.set_change(uint64_t{random()} << 32 | random());
  record.set_bytes(usage.bytes ? static_cast<int64_t>(*usage.bytes) : -1);
  record.set_kept_bytes(usage.kept_bytes);
  const std::string bytes = encode_record(record);

  const StoreWriter writer(store);
  std::unique_ptr<File> file = writer.create(usage_path(store), FileSystem::Mode::keep);
  const uint64_t size = file->status().size;
  if (size == 0) sync_way_to(store);
  if (size > bytes.size()) file = writer.create(usage_path(store), FileSystem::Mode::truncate);
  file->append(bytes);
}

std::string read_usage_mark(const Store& store) {
  return unless_damaged([&] { return read_small_file(store.files(), usage_path(store)); }).value_or("");
}

}  // namespace preheat
