// What docs/cache.md and docs/managing.md say that a store does, in sets and maps.
#pragma once

#include <optional>

#include "machine.h"
#include "manage/gc.h"

namespace preheat {

using Samples = std::set<Sample>;

// What a store that holds nothing else has for one sample or one manifest.
struct Footprints {
  std::map<Sample, std::string> digests;
  std::map<Sample, std::map<std::string, uint64_t>> files;
  std::map<Samples, uint64_t> manifest_bytes;
};

struct StoreModel {
  struct Tag {
    std::vector<Samples> values;  // without those that were rolled back
    int history_size = 0;
  };

  const Footprints* footprints = nullptr;
  int64_t now = 0;
  std::map<Sample, int64_t> last_uses;  // of all that is stored
  Samples pins;
  std::map<std::string, Tag> tags;
  std::set<Samples> manifests;
  std::map<Sample, std::set<std::string>> removed;  // with the tags that each has had when it went
  Samples lower;
  std::map<std::string, Samples> lower_tags;

  void add(const Samples& samples, const std::string& tag, bool pin);
  // The exit status.
  int roll_back(const std::string& tag);
  int remove_variant(const Sample& sample);
  void remove_tag(const std::string& tag);
  void collect(const GcOptions& options, const Samples& spared = {});

  // As the tag lists them, stored or not.
  std::optional<Samples> value_of(const std::string& tag) const;
  Samples available(const Samples& samples) const;
  // "hit", or the cause of the miss. With no tag it is by the model's file.
  std::string run(const Sample& sample, const std::string& tag);

  std::set<std::string> tags_of(const Sample& sample) const;
  uint64_t bytes(bool only_held = false) const;

 private:
  void drop(const Sample& sample, const StoreModel& before);
  void drop_tag_with_variants(const std::string& tag, const StoreModel& before);
  bool has_any(const Samples& samples) const;
};

}  // namespace preheat
