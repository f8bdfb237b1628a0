#include "cache/publish.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "cache/image.h"
#include "cache/manifest.h"
#include "cache/request.h"
#include "cache/tags.h"
#include "cache/trust.h"
#include "serialize/format.h"

namespace preheat {
namespace {

bool has_file(const Store& store, const std::string& path, std::string_view bytes) {
  return unless_damaged([&] { return read_small_file(store.files(), path); }) == bytes;
}

bool has_external_record(const Store& store, const pb::Variant& variant) {
  return !variant.has_external() || has_file(store, store.path_of(Area::external_files, variant.external().onnx()),
                                             encode_record(variant.external()));
}

void add_external_record(Transaction& transaction, const pb::Variant& variant) {
  const Store& store = transaction.store();
  if (!variant.has_external()) return;
  const std::string path = store.path_of(Area::external_files, variant.external().onnx());
  if (has_external_record(store, variant)) return transaction.rely_on(path);
  transaction.add_file(path, encode_record(variant.external()));
}

bool lies_in(const Store& store, const StoredVariant& stored) {
  return stored.source->store() != nullptr && stored.source->store()->folder() == store.folder();
}

bool has_blobs(const Store& store, const StoredVariant& stored) {
  const Blobs blobs = blobs_at_hand(stored);
  return std::all_of(blobs.begin(), blobs.end(), [&](const pb::Blob& blob) {
    return store.files().status(store.path_of(Area::blobs, blob.sha256())).has_value();
  });
}

void copy_blobs(Transaction& transaction, const StoredVariant& stored, const SetOptions& options) {
  const Blobs blobs = blobs_at_hand(stored);
  const std::vector<Bytes> mapped = stored.source->map(blobs, Verify::code);
  for (int i = 0; i < blobs.size(); ++i) {
    if (options.while_working) options.while_working();
    if (transaction.copy_blob(blobs[i], mapped[i])) continue;
    fail(ErrorKind::corrupt, "the blob {} in {} is damaged: it does not have its digest; get or build it again",
         abbreviate(blobs[i].sha256()), quote(stored.source->location()));
  }
}

// The records that would gain a signature, as they would then be.
std::map<std::string, pb::Signatures> grown_signatures(const Store& store, std::span<const StoredVariant> own,
                                                       const std::string& manifest, const SetOptions& options) {
  std::map<std::string, pb::Signatures> grown;
  const auto add = [&](const std::string& digest, const pb::Signatures& more) {
    if (more.items().empty()) return;
    pb::Signatures all = grown.contains(digest) ? grown[digest] : blobs_of(store)->signatures(digest);
    if (merge_signatures(all, more)) grown[digest] = std::move(all);
  };
  for (const auto& [digest, given] : options.signatures) add(digest, given);
  for (const StoredVariant& stored : own) {
    if (lies_in(store, stored)) continue;
    for (const std::string& digest : {stored.digest, manifest}) add(digest, stored.source->signatures(digest));
  }
  return grown;
}

}  // namespace

StoredVariant publish_variant(Transaction& transaction, const pb::Program& program, pb::Variant variant,
                              pb::Entry entry) {
  return publish_variant(transaction, std::span(&program, 1), std::move(variant), std::move(entry));
}

StoredVariant publish_variant(Transaction& transaction, std::span<const pb::Program> ranks, pb::Variant variant,
                              pb::Entry entry) {
  const Store& store = transaction.store();
  variant.set_format_version(kStoreFormat);
  variant.set_key(key_of(variant.request()));
  std::set<std::string> listed;  // ranks share most of their parts
  const auto add_part = [&](const pb::Blob& part) {
    if (listed.insert(part.sha256()).second || ranks.size() == 1) *variant.add_parts() = part;
  };
  for (const pb::Program& program : ranks) {
    *variant.add_programs() = transaction.add_blob(encode_program(program));
    add_part(program.code());
    for (const pb::Blob& pack : program.weight_packs()) add_part(pack);
  }
  transaction.commit();

  const std::string bytes = variant.SerializeAsString();
  entry.set_variant(sha256(bytes));
  transaction.add_file(store.path_of(Area::variants, entry.variant()), bytes);
  add_external_record(transaction, variant);
  transaction.commit();
  store.note_use(entry.variant());  // by the clock that later uses go by, which is finer than the file system's

  transaction.add_file(store.entry_path(variant.request().model(), variant.key()), encode_record(entry));
  transaction.commit();
  return hold_open({entry.variant(), std::move(variant), blobs_of(store)}, Verify::code);
}

// A package holds neither a name nor a time, since its bytes depend on the program alone.
pb::Entry entry_for_copy(const StoredVariant& stored, const std::map<std::string, pb::Entry>& entries) {
  const Store* origin = stored.source->store();
  pb::Entry entry;
  if (const auto given = entries.find(stored.digest); given != entries.end()) {
    entry = given->second;
  } else if (origin == nullptr) {
    entry.set_model_name(file_name_of(stored.source->location()));
  } else {
    const auto read = [&] { return origin->read_entry(stored.variant.request().model(), stored.variant.key()); };
    entry = unless_damaged(read).value_or(entry);
  }
  entry.set_variant(stored.digest);
  return entry;
}

void add_missing_records(Transaction& transaction, const StoredVariant& stored,
                         const std::map<std::string, pb::Entry>& entries) {
  const Store& store = transaction.store();
  const std::string& model = stored.variant.request().model();
  add_external_record(transaction, stored.variant);
  if (unless_damaged([&] { return store.read_variant_for(model, stored.variant.key()); })) return;
  transaction.rely_on(store.path_of(Area::variants, stored.digest));
  transaction.add_file(store.entry_path(model, stored.variant.key()), encode_record(entry_for_copy(stored, entries)));
}

std::string publish_set(const Store& store, std::span<const StoredVariant> variants, const SetOptions& options) {
  const std::string manifest = options.manifest.empty() ? encode_manifest(variants) : options.manifest;
  std::string digest = sha256(manifest);
  const std::string manifest_path = store.path_of(Area::manifests, digest);
  const bool copies = options.copy || options.pin || !options.tag.empty();
  std::vector<StoredVariant> own;  // those that the store is to have
  for (const StoredVariant& stored : variants) {
    if (copies || lies_in(store, stored)) own.push_back(stored);
  }
  const auto has_variant = [&](const StoredVariant& stored) {
    return has_file(store, store.path_of(Area::variants, stored.digest), encode_variant(stored));
  };
  const auto is_in_place = [&](const StoredVariant& stored) {
    return lies_in(store, stored) && has_variant(stored) && has_external_record(store, stored.variant);
  };
  const Store& lister = own.empty() ? *variants[0].source->store() : store;
  if (!options.pin && std::ranges::all_of(own, is_in_place) &&
      has_file(lister, lister.path_of(Area::manifests, digest), manifest) &&
      (options.tag.empty() || tag_points_to(store, options.tag, digest)) &&
      grown_signatures(store, own, digest, options).empty()) {
    if (!options.tag.empty()) sync_name(store, store.tag_path(options.tag));
    return digest;
  }

  Transaction transaction(store, options.while_working);
  for (const StoredVariant& stored : own) {
    if (!lies_in(store, stored)) copy_blobs(transaction, stored, options);
  }
  transaction.lock();
  for (const StoredVariant& stored : own) {
    if (lies_in(store, stored) && !(has_variant(stored) && has_blobs(store, stored))) {
      copy_blobs(transaction, stored, options);
    }
  }
  transaction.commit();

  for (const StoredVariant& stored : own) {
    const std::string path = store.path_of(Area::variants, stored.digest);
    has_variant(stored) ? transaction.rely_on(path) : transaction.add_file(path, encode_variant(stored));
  }
  for (const auto& [signed_digest, signatures] : grown_signatures(store, own, digest, options)) {
    transaction.add_file(store.path_of(Area::signatures, signed_digest), encode_record(signatures));
  }
  transaction.commit();

  for (const StoredVariant& stored : own) {
    store.note_use(stored.digest);
    add_missing_records(transaction, stored, options.entries);
    if (options.pin) transaction.add_file(store.path_of(Area::pins, stored.digest), "");
  }
  transaction.add_file(manifest_path, manifest);
  transaction.commit();
  for (const StoredVariant& stored : own) {
    transaction.rely_on(store.entry_path(stored.variant.request().model(), stored.variant.key()));
  }

  if (!options.tag.empty()) commit_tag(transaction, options.tag, digest);
  return digest;
}

}  // namespace preheat
