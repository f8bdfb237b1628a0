#include "cache/catalogue.h"

#include <algorithm>
#include <functional>
#include <map>

#include "cache/lookup.h"

namespace preheat {
namespace {

ListedVariant make_listing(const Store& store, StoredVariant stored) {
  const std::string model = stored.variant.request().model();
  const std::string key = stored.variant.key();
  ListedVariant listed = {.bytes = stored_bytes(stored.variant)};
  listed.stored = std::move(stored);
  if (const std::optional<pb::Entry> entry = store.read_entry(model, key)) listed.model_name = entry->model_name();
  if (const std::optional<FileStatus> status = store.files().status(store.entry_path(model, key))) {
    listed.last_used = status->modified / kNanosecondsPerSecond;
  }
  return listed;
}

}  // namespace

Catalogue read_catalogue(const Store& store) {
  Catalogue catalogue;
  const auto noting_damage = [&](const std::function<void()>& read) {
    try {
      read();
    } catch (const Error& error) {
      if (std::ranges::count(catalogue.damage, error.what()) == 0) catalogue.damage.emplace_back(error.what());
    }
  };
  std::map<std::string, ListedVariant> by_digest;
  const auto listing_of = [&](const StoredVariant& stored) -> ListedVariant& {
    if (!by_digest.contains(stored.digest)) by_digest.emplace(stored.digest, make_listing(store, stored));
    return by_digest.at(stored.digest);
  };

  for (const std::string& model : store.list_digests(Area::entries)) {
    for (const std::string& key : store.list_keys(model)) {
      noting_damage([&] {
        if (const std::optional<StoredVariant> stored = store.read_variant_for(model, key)) listing_of(*stored);
      });
    }
  }
  for (const std::string& tag : store.list_tags()) {
    noting_damage([&] {
      for (const StoredVariant& stored : find_candidates(store, tag).variants) listing_of(stored).tags.push_back(tag);
    });
  }
  for (auto& [digest, listed] : by_digest) catalogue.variants.push_back(std::move(listed));
  std::ranges::stable_sort(catalogue.variants, std::greater(), &ListedVariant::last_used);
  return catalogue;
}

uint64_t stored_bytes(const pb::Variant& variant) {
  uint64_t bytes = 0;
  for (const pb::Blob& blob : variant.programs()) bytes += blob.size();
  for (const pb::Blob& blob : variant.parts()) bytes += blob.size();
  return bytes;
}

}  // namespace preheat
