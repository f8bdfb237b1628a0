#include "store_model.h"

#include <algorithm>

namespace preheat {

void StoreModel::add(const Samples& samples, const std::string& tag, bool pin) {
  const bool moves = !tag.empty() && (!tags.contains(tag) || tags[tag].values.back() != samples);
  const bool is_complete = std::ranges::all_of(samples, [&](const Sample& one) { return last_uses.contains(one); });
  if (!moves && !pin && is_complete && manifests.contains(samples)) return;
  for (const Sample& sample : samples) last_uses[sample] = now;
  manifests.insert(samples);
  if (pin) pins.insert(samples.begin(), samples.end());
  if (!moves) return;
  tags[tag].values.push_back(samples);
  ++tags[tag].history_size;
}

int StoreModel::roll_back(const std::string& tag) {
  if (!tags.contains(tag)) return 3;
  std::vector<Samples>& values = tags[tag].values;
  if (values.size() < 2) return 2;
  const Samples& earlier = values[values.size() - 2];
  const auto is_stored = [&](const Sample& one) { return last_uses.contains(one); };
  if (!manifests.contains(earlier) || !std::ranges::all_of(earlier, is_stored)) return 3;
  values.pop_back();
  ++tags[tag].history_size;
  return 0;
}

int StoreModel::remove_variant(const Sample& sample) {
  if (pins.contains(sample)) return 2;
  drop(sample, StoreModel(*this));
  std::erase_if(tags, [&](const auto& tag) { return !has_any(tag.second.values.back()); });
  return 0;
}

void StoreModel::remove_tag(const std::string& tag) { drop_tag_with_variants(tag, StoreModel(*this)); }

void StoreModel::collect(const GcOptions& options, const Samples& spared) {
  const StoreModel before = *this;
  std::set<std::tuple<bool, int64_t, std::string, Sample>> order;
  for (const auto& [sample, own_use] : last_uses) {
    int64_t use = own_use;
    for (const std::string& tag : tags_of(sample)) {
      for (const Sample& sibling : tags[tag].values.back()) {
        if (last_uses.contains(sibling)) use = std::max(use, last_uses[sibling]);
      }
    }
    if (pins.contains(sample) || spared.contains(sample)) continue;
    order.emplace(!tags_of(sample).empty(), use, footprints->digests.at(sample), sample);
  }
  const auto evict = [&](const Sample& sample) {
    for (const std::string& tag : tags_of(sample)) drop_tag_with_variants(tag, before);
    drop(sample, before);
  };
  for (const auto& [is_tagged, use, digest, sample] : order) {
    if (options.max_age && now - use > *options.max_age * kNanosecondsPerSecond) evict(sample);
  }
  for (const auto& [is_tagged, use, digest, sample] : order) {
    if (options.max_size && bytes() > *options.max_size && !(is_tagged && options.size_spares_tags)) evict(sample);
  }
}

std::optional<Samples> StoreModel::value_of(const std::string& tag) const {
  if (tags.contains(tag)) return tags.at(tag).values.back();
  return lower_tags.contains(tag) ? std::optional(lower_tags.at(tag)) : std::nullopt;
}

Samples StoreModel::available(const Samples& samples) const {
  Samples found = samples;
  std::erase_if(found, [&](const Sample& one) { return !last_uses.contains(one) && !lower.contains(one); });
  return found;
}

std::string StoreModel::run(const Sample& sample, const std::string& tag) {
  const std::optional<Samples> named =
      tag.empty() ? Samples{{sample.model, false}, {sample.model, true}} : value_of(tag);
  if (!named) {
    const auto went_with_tag = [&](const auto& one) {
      return one.first.on_gpu == sample.on_gpu && one.second.contains(tag);
    };
    return std::ranges::any_of(removed, went_with_tag) ? "evicted" : "absent";
  }
  if (available(*named).contains(sample)) {
    if (last_uses.contains(sample)) last_uses[sample] = now;
    return "hit";
  }
  if (named->contains(sample) && removed.contains(sample)) return "evicted";
  return available(*named).empty() ? "absent" : "incompatible";
}

std::set<std::string> StoreModel::tags_of(const Sample& sample) const {
  std::set<std::string> names;
  for (const auto& [name, tag] : tags) {
    if (last_uses.contains(sample) && tag.values.back().contains(sample)) names.insert(name);
  }
  return names;
}

uint64_t StoreModel::bytes(bool only_held) const {
  std::map<std::string, uint64_t> files;
  Samples counted;
  for (const auto& [sample, use] : last_uses) {
    if (only_held && !pins.contains(sample) && tags_of(sample).empty()) continue;
    counted.insert(sample);
    files.insert(footprints->files.at(sample).begin(), footprints->files.at(sample).end());
  }
  uint64_t total = 0;
  for (const auto& [path, size] : files) total += size;
  for (const Samples& manifest : manifests) {
    if (std::ranges::find_first_of(manifest, counted) != manifest.end())
      total += footprints->manifest_bytes.at(manifest);
  }
  return total;
}

void StoreModel::drop(const Sample& sample, const StoreModel& before) {
  if (last_uses.erase(sample) == 0) return;
  removed[sample].merge(before.tags_of(sample));
  std::erase_if(manifests, [&](const Samples& manifest) { return !has_any(manifest); });
}

void StoreModel::drop_tag_with_variants(const std::string& tag, const StoreModel& before) {
  if (tags.erase(tag) == 0) return;
  for (const Sample& sample : before.tags.at(tag).values.back()) {
    if (!pins.contains(sample) && tags_of(sample).empty()) drop(sample, before);
  }
}

bool StoreModel::has_any(const Samples& samples) const {
  return std::ranges::any_of(samples, [&](const Sample& one) { return last_uses.contains(one); });
}

}  // namespace preheat
