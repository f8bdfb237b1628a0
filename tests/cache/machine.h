// A store on a disk in memory, and the steps that the commands take on it.
#pragma once

#include <map>
#include <set>

#include "cache/load.h"
#include "cache/publish.h"
#include "memory_file_system.h"

namespace preheat {

// One variant of a small made-up model. A model's two variants share their weights, all models share one more pack,
// and the odd ones have external data.
struct Sample {
  int model = 0;
  bool on_gpu = false;

  auto operator<=>(const Sample&) const = default;
};

std::string model_path(int model);
std::string target_of(const Sample& sample);
// What the look-up is asked in order to get that sample.
Query query_for(const Sample& sample);

inline const std::string kStoreFolder = "/data/store";
inline const std::string kLowerFolder = "/image/store";
inline const std::string kNodeFolder = "/node/preheat";
constexpr int64_t kHour = 3600 * kNanosecondsPerSecond;

class Machine {
 public:
  // With the files of that many models, and no store.
  explicit Machine(int models);
  // As after a kill.
  Machine(const Machine& other) : files(other.files), settings(other.settings) {}
  Machine& operator=(const Machine&) = delete;

  MemoryFileSystem files;
  Settings settings = {.cache = kStoreFolder};

  Store store() { return Store(settings.cache, files); }
  Cache cache() { return Cache(settings, files); }

  StoredVariant publish(const Sample& sample);
  // Publishes the samples, and then their set. Returns the manifest.
  std::string build(const std::vector<Sample>& samples, const SetOptions& options = {});
  // The reference's variants, held open.
  std::vector<StoredVariant> select(const std::string& reference);
  // Which sample the reference led to. Throws std::logic_error if the bytes are not that sample's.
  Sample load(const std::string& reference, const Query& query);
  // It also counts the hit or the miss.
  Sample run(const std::string& reference, const Query& query);

  std::set<std::string> damaged_paths();
  // Equal for disks that differ only in what is random: the names of temporary files and the mark in `usage`.
  std::string fingerprint() const;
};

// "2 gpu"
std::string describe(const Sample& sample);
Sample sample_of(const StoredVariant& stored);

bool is_temporary(const std::string& path);

// How many times longer than usual the seeded tests go on: PREHEAT_STRESS, or 1.
int stress_factor();

}  // namespace preheat
