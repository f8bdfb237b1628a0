#include "store_targets.h"

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/hash.h"
#include "cache/load.h"
#include "cache/manifest.h"
#include "cache/package.h"
#include "manage/gc.h"
#include "onnx/wire.h"
#include "serialize/validate.h"

namespace preheat::fuzz {
namespace {

constexpr size_t kIndexSizeAt = 12;
constexpr size_t kChecksumAt = 16;
constexpr size_t kIndexAt = 48;
constexpr size_t kAlignment = 4096;

class Scratch {
 public:
  Scratch() : path_(std::filesystem::temp_directory_path() / "preheat-fuzz-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw FileError("create", path_, errno);
    setenv("XDG_CACHE_HOME", path_.c_str(), 1);
  }
  ~Scratch() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

void put(const std::string& path, std::string_view bytes) {
  std::filesystem::create_directories(folder_of(path));
  write_file(local_file_system(), path, bytes);
}

// A refusal is a fine outcome, and the readers after it should have their turn too.
void attempt(const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::failed) throw;
  }
}

// Changes a field of the message, if it parses.
template <typename Message>
void patch(std::string& bytes, const std::function<void(Message&)>& change) {
  Message message;
  if (!message.ParseFromString(bytes)) return;
  change(message);
  bytes = message.SerializeAsString();
}

}  // namespace

void read_package(const Bytes& file) {
  const Scratch scratch;
  const std::string path = scratch.path() + "/fuzz.heat";
  put(path, file.view);
  for (const StoredVariant& stored : open_package(Cache({}), path).variants) {
    encode_variant(stored);
    validate_image(read_image(hold_open(stored, Verify::all)));
  }
}

std::string mutate_package(std::string file, std::string_view donor, Random& random) {
  uint32_t size = 0;
  if (file.size() < kAlignment || random.one_in(3)) return mutate_bytes(std::move(file), donor, random);
  std::memcpy(&size, &file[kIndexSizeAt], sizeof size);
  std::string index =
      mutate_protobuf(file.substr(kIndexAt, std::min<size_t>(size, kAlignment)), donor.substr(kIndexAt), random);
  index.resize(std::min(index.size(), kAlignment - kIndexAt));
  size = index.size();
  std::memcpy(&file[kIndexSizeAt], &size, sizeof size);
  return file.replace(kChecksumAt, kXxh3Digits + size, xxh3(index) + index);
}

void read_entry(const Bytes& file) {
  std::string parts[5];
  for (int i = 0; i < std::ssize(parts); ++i) {
    importer::for_each_message(file.view, i + 1, [&](std::string_view part) { parts[i] = part; });
  }
  auto& [variant, entry, manifest, tag, program] = parts;
  const std::string digest = sha256(variant);
  if (file.view.size() % 4 != 0) {
    patch<pb::Entry>(entry, [&](pb::Entry& one) { one.set_variant(digest); });
    patch<pb::Manifest>(manifest, [&](pb::Manifest& one) { one.add_items()->set_variant(digest); });
    patch<pb::Tag>(tag, [&](pb::Tag& one) { one.add_history()->set_manifest(sha256(manifest)); });
  }

  const Scratch scratch;
  const Store store(scratch.path() + "/store");
  put(store.path_of(Area::variants, digest), variant);
  put(store.path_of(Area::manifests, sha256(manifest)), manifest);
  put(store.path_of(Area::blobs, sha256(program)), program);
  put(store.tag_path("tag"), tag + xxh3(tag));
  attempt([&] {
    const pb::Variant stored = store.read_variant(digest).value().variant;
    put(store.entry_path(stored.request().model(), stored.key()), entry + xxh3(entry));
    store.read_variant_for(stored.request().model(), stored.key());
  });

  const Cache cache({.cache = store.folder()});
  const std::vector<TensorView> inputs = {{.name = "x", .shape = {2, 4}}};
  const Query query = {.inputs = inputs, .probe_gpu = [] { return 90; }};
  Phases phases;
  for (const std::string& reference : {std::string("tag"), digest}) {
    attempt([&] { Load(cache, reference, query).read(phases); });
  }
  attempt([&] { collect_garbage(store, {.max_size = 0, .dry_run = true}); });
  try {
    read_program(store.read_variant(digest).value());
  } catch (const Miss& miss) {
    throw Error(ErrorKind::corrupt, miss.what());
  }
}

}  // namespace preheat::fuzz
