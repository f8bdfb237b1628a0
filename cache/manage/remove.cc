#include "manage/remove.h"

#include <algorithm>

#include "base/error.h"
#include "cache/miss.h"

namespace preheat {
namespace {

constexpr const char* kReason = "by `preheat rm`";

std::set<std::string> named_variants(const Catalogue& catalogue, const RemovalOrder& order) {
  std::set<std::string> digests;
  std::set<std::string> unseen_names = order.model_names;
  for (const auto& [digest, listed] : catalogue.variants) {
    if (!order.variants.contains(digest) && !order.model_names.contains(listed.model_name) &&
        !order.models.contains(listed.stored.variant.request().model())) {
      continue;
    }
    if (listed.pinned) {
      fail(ErrorKind::invalid, "the variant {0} is pinned, so nothing was removed; `preheat unpin {0}` releases it",
           abbreviate(digest));
    }
    digests.insert(digest);
    unseen_names.erase(listed.model_name);
  }
  if (!unseen_names.empty()) {
    throw Miss(MissCause::absent, fmt::format("the store has no model called {}; `preheat ls` lists what is there",
                                              quote(*unseen_names.begin())));
  }
  return digests;
}

}  // namespace

Swept remove_from(const Store& store, const RemovalOrder& order) {
  if (!store.exists()) throw Miss(MissCause::absent, fmt::format("the store {} is empty", quote(store.folder())));
  Sweep sweep(store, order.dry_run);
  const Catalogue& catalogue = sweep.catalogue();
  const std::set<std::string> digests = named_variants(catalogue, order);
  for (const std::string& digest : digests) sweep.drop_variant(digest, kReason);

  for (const std::string& tag : order.tags) sweep.drop_tag(tag);
  for (const std::string& tag : order.tags) {
    if (!catalogue.tags.contains(tag)) continue;  // damaged
    for (const std::string& digest : catalogue.variants_of(tag)) {
      if (!catalogue.variants.at(digest).pinned && sweep.tags_of(digest).empty()) sweep.drop_variant(digest, kReason);
    }
  }
  const auto is_dropped = [&](const std::string& digest) { return sweep.is_dropped(digest); };
  for (const std::string& digest : digests) {
    for (const std::string& tag : sweep.tags_of(digest)) {
      if (std::ranges::all_of(catalogue.variants_of(tag), is_dropped)) sweep.drop_tag(tag);
    }
  }
  return std::move(sweep).finish();
}

}  // namespace preheat
