#include "cache/publish.h"

#include <map>

#include "cache/lock.h"
#include "cache/request.h"
#include "serialize/format.h"

namespace preheat {
namespace {

// Every load by tag reads the whole history.
constexpr int kMaxTagHistory = 1000;

void publish_file(const Store& store, const std::string& path, const std::string& bytes) {
  const std::unique_ptr<File> existing = store.files().open(path);
  if (existing && existing->status().size == bytes.size() && existing->read() == bytes) return;
  Transaction transaction(store);
  transaction.add_file(path, bytes);
  transaction.commit();
}

// A damaged tag starts afresh.
pb::Tag read_tag_or_empty(const Store& store, const std::string& name) {
  try {
    return store.read_tag(name).value_or(pb::Tag());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::corrupt) throw;
    return {};
  }
}

bool points_to(const pb::Tag& tag, const std::string& manifest) {
  return !tag.history().empty() && tag.history().rbegin()->manifest() == manifest;
}

}  // namespace

StoredVariant publish_variant(const Store& store, Transaction& transaction, const pb::Program& program,
                              pb::Variant variant, pb::Entry entry) {
  variant.set_format_version(kStoreFormat);
  variant.set_key(key_of(variant.request()));
  *variant.add_programs() = transaction.add_blob(encode_program(program));
  *variant.add_parts() = program.code();
  variant.mutable_parts()->MergeFrom(program.weight_packs());
  entry.set_variant(transaction.add_named_by_digest(Area::variants, variant.SerializeAsString()));
  transaction.commit();

  transaction.add_file(store.entry_path(variant.request().model(), variant.key()), encode_record(entry));
  transaction.commit();
  return {entry.variant(), std::move(variant)};
}

void publish_external_files(const Store& store, const std::string& onnx_digest,
                            std::span<const std::string> locations) {
  if (locations.empty()) return;
  pb::ExternalFiles record;
  for (const std::string& location : locations) record.add_locations(location);
  publish_file(store, store.path_of(Area::external_files, onnx_digest), encode_record(record));
}

std::string publish_manifest(const Store& store, std::span<const StoredVariant> variants) {
  pb::Manifest manifest;
  manifest.set_format_version(kStoreFormat);
  std::map<std::string, std::string> targets;
  for (const StoredVariant& stored : variants) {
    manifest.set_model(stored.variant.request().model());
    targets[stored.digest] = stored.variant.request().target();
  }
  for (const auto& [digest, target] : targets) {
    pb::Manifest::Item& item = *manifest.add_items();
    item.set_variant(digest);
    item.set_target(target);
  }
  const std::string bytes = manifest.SerializeAsString();
  std::string digest = sha256(bytes);
  publish_file(store, store.path_of(Area::manifests, digest), bytes);
  return digest;
}

void set_tag(const Store& store, const std::string& name, const std::string& manifest) {
  if (points_to(read_tag_or_empty(store, name), manifest)) return;
  const StoreLock lock(store, "tags");
  pb::Tag tag = read_tag_or_empty(store, name);
  if (points_to(tag, manifest)) return;
  if (tag.history_size() >= kMaxTagHistory) tag.mutable_history()->DeleteSubrange(0, 1);
  pb::Tag::Value& value = *tag.add_history();
  value.set_manifest(manifest);
  value.set_set_at(store.files().now() / kNanosecondsPerSecond);
  publish_file(store, store.tag_path(name), encode_record(tag));
}

}  // namespace preheat
