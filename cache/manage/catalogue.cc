#include "manage/catalogue.h"

#include <functional>

namespace preheat {
namespace {

void read_noting_trouble(Catalogue& catalogue, const std::string& path, const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::corrupt) {
      catalogue.damage.push_back({path, error.what()});
    } else {
      catalogue.unreadable.push_back(error);
    }
  }
}

// It names the rest, and RocksDB writes it last.
std::string index_root_file(const Store& store) { return store.index_folder() + "/CURRENT"; }

void add_variant(Catalogue& catalogue, const Store& store, const std::string& digest) {
  std::optional<StoredVariant> stored = store.read_variant(digest);
  const std::optional<FileStatus> status = store.files().status(store.path_of(Area::variants, digest));
  if (!stored || !status) return catalogue.vanished.push_back(store.path_of(Area::variants, digest));
  ListedVariant& listed = catalogue.variants[digest] = {.stored = std::move(*stored), .last_used = status->modified};
  const std::string& model = listed.stored.variant.request().model();
  const std::string& key = listed.stored.variant.key();
  read_noting_trouble(catalogue, store.entry_path(model, key), [&] {
    const pb::Entry entry = store.read_entry(model, key).value_or(pb::Entry());
    listed.model_name = entry.model_name();
    listed.has_entry = entry.variant() == digest;
  });
}

}  // namespace

std::vector<std::string> Catalogue::variants_of(const std::string& tag) const {
  std::vector<std::string> digests;
  const auto manifest = manifests.find(tags.at(tag));
  if (manifest == manifests.end()) return digests;
  for (const pb::Manifest::Item& item : manifest->second.items()) {
    if (variants.contains(item.variant())) digests.push_back(item.variant());
  }
  return digests;
}

// Files that name others are read first, so that a publish meanwhile does not show as a broken reference.
Catalogue read_catalogue(const Store& store) {
  Catalogue catalogue;
  for (const std::string& name : store.list_tags()) {
    read_noting_trouble(catalogue, store.tag_path(name), [&] {
      const std::optional<pb::Tag> tag = store.read_tag(name);
      if (!tag) return catalogue.vanished.push_back(store.tag_path(name));
      catalogue.tags[name] = current_manifest(*tag);
    });
  }
  for (const std::string& digest : store.list_digests(Area::manifests)) {
    read_noting_trouble(catalogue, store.path_of(Area::manifests, digest), [&] {
      const std::optional<pb::Manifest> manifest = store.read_manifest(digest);
      if (!manifest) return catalogue.vanished.push_back(store.path_of(Area::manifests, digest));
      catalogue.manifests[digest] = *manifest;
    });
  }
  for (const std::string& digest : store.list_digests(Area::variants)) {
    read_noting_trouble(catalogue, store.path_of(Area::variants, digest),
                        [&] { add_variant(catalogue, store, digest); });
  }
  for (const auto& [name, manifest] : catalogue.tags) {
    for (const std::string& digest : catalogue.variants_of(name)) catalogue.variants.at(digest).tags.push_back(name);
  }
  for (const std::string& digest : store.list_digests(Area::pins)) {
    if (catalogue.variants.contains(digest)) catalogue.variants.at(digest).pinned = true;
  }
  return catalogue;
}

uint64_t index_bytes(const Store& store) {
  uint64_t bytes = 0;
  for (const std::string& name : store.files().list(store.index_folder())) {
    bytes += store.files().status(store.index_folder() + "/" + name).value_or(FileStatus()).size;
  }
  return bytes;
}

bool has_index(const Store& store) { return store.files().status(index_root_file(store)).has_value(); }

void remove_index(const Store& store) {
  if (has_index(store)) {
    remove_tree(store.files(), index_root_file(store));
    store.files().sync_folder(store.index_folder());
  }
  remove_tree(store.files(), store.index_folder());
}

}  // namespace preheat
