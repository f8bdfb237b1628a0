#include "manage/gc.h"

#include <algorithm>

#include "base/error.h"
#include "cache/usage.h"

namespace preheat {
namespace {

// Compiled kernels are worth more than programs, byte for byte, but have no last use of their own to go by.
constexpr uint64_t kIndexShareDivisor = 4;
// The size limit frees this share of the untagged variants at once, so that its scans cost each write a constant time.
constexpr size_t kBatchDivisor = 20;

struct Candidate {
  bool is_tagged = false;
  int64_t last_used = 0;
  std::string digest;

  auto operator<=>(const Candidate&) const = default;
};

// The first to go comes first. A variant of a tag counts as used when any other of that tag is.
std::vector<Candidate> rank_unpinned(const Catalogue& catalogue) {
  std::map<std::string, int64_t> tag_uses;
  for (const auto& [digest, listed] : catalogue.variants) {
    for (const std::string& tag : listed.tags) tag_uses[tag] = std::max(tag_uses[tag], listed.last_used);
  }
  std::vector<Candidate> candidates;
  for (const auto& [digest, listed] : catalogue.variants) {
    if (listed.pinned) continue;
    int64_t last_used = listed.last_used;
    for (const std::string& tag : listed.tags) last_used = std::max(last_used, tag_uses[tag]);
    candidates.push_back({!listed.tags.empty(), last_used, digest});
  }
  std::ranges::sort(candidates);
  return candidates;
}

void evict(Sweep& sweep, const std::string& digest, const std::string& reason) {
  const Catalogue& catalogue = sweep.catalogue();
  sweep.drop_variant(digest, reason);
  for (const std::string& tag : sweep.tags_of(digest)) {
    sweep.drop_tag(tag);
    for (const std::string& sibling : catalogue.variants_of(tag)) {
      if (!catalogue.variants.at(sibling).pinned && sweep.tags_of(sibling).empty()) sweep.drop_variant(sibling, reason);
    }
  }
}

void shrink(Sweep& sweep, const std::vector<Candidate>& candidates, uint64_t limit, size_t least_count,
            const std::string& reason) {
  if (sweep.bytes() > limit && sweep.index_bytes() > limit / kIndexShareDivisor) sweep.drop_index();
  for (size_t i = 0; i < candidates.size() && (sweep.bytes() > limit || i < least_count); ++i) {
    evict(sweep, candidates[i].digest, reason);
  }
}

// Where tags and pins alone are over the limit, a scan on every write would find little to remove.
bool is_worth_a_scan(const Store& store, uint64_t limit) {
  const Usage usage = read_usage(store);
  if (!usage.bytes) return true;
  if (usage.kept_bytes > limit) return *usage.bytes > usage.kept_bytes + usage.kept_bytes / kBatchDivisor;
  return *usage.bytes + index_bytes(store) > limit;
}

}  // namespace

Swept collect_garbage(const Store& store, const GcOptions& options) {
  if (!store.exists()) return {};
  Sweep sweep(store, options.dry_run);
  std::vector<Candidate> candidates = rank_unpinned(sweep.catalogue());
  if (options.max_age) {
    const int64_t oldest = store.files().now() - *options.max_age * kNanosecondsPerSecond;
    for (const Candidate& candidate : candidates) {
      if (candidate.last_used < oldest) evict(sweep, candidate.digest, "by `preheat gc --max-age`");
    }
  }
  if (options.max_size) {
    if (options.size_spares_tags) std::erase_if(candidates, [](const Candidate& one) { return one.is_tagged; });
    shrink(sweep, candidates, *options.max_size, 0, "by `preheat gc`, for its size limit,");
    if (sweep.bytes() > *options.max_size && !options.size_spares_tags) sweep.drop_index();
  }
  Swept swept = std::move(sweep).finish();
  if (!options.dry_run) Memo(store).tidy();
  return swept;
}

void keep_size_limit(const Cache& cache, std::span<const StoredVariant> spared,
                     const std::function<void(const std::string&)>& warn) {
  const std::optional<uint64_t> limit = cache.settings().max_size;
  if (!limit) return;
  try {
    const Store store = cache.writable();
    FileSystem& files = store.files();
    if (!files.is_writable(store.root()) || files.is_on_network(store.root()) || !is_worth_a_scan(store, *limit))
      return;
    Sweep sweep(store, false);
    std::vector<Candidate> candidates = rank_unpinned(sweep.catalogue());
    std::erase_if(candidates, [&](const Candidate& one) {
      return one.is_tagged || std::ranges::count(spared, one.digest, &StoredVariant::digest) != 0;
    });
    if (sweep.bytes() > *limit) {
      shrink(sweep, candidates, *limit, candidates.size() / kBatchDivisor, "to keep the store within its max_size");
    }
    if (std::move(sweep).finish().remaining_bytes > *limit) {
      warn(
          "the store is over its max_size with only tagged, pinned and new variants left; raise the limit, or run "
          "`preheat gc --max-size SIZE`, which removes tagged ones too");
    }
    Memo(store).tidy();
  } catch (const Error& error) {
    warn(fmt::format("the store's size limit was not applied: {}", error.what()));
  }
}

}  // namespace preheat
