// Which calls a hit and a publish make, and which files they leave where.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "cache/counts.h"
#include "index/kernel_cache.h"
#include "machine.h"
#include "manage/gc.h"

namespace preheat {
namespace {

// Each is "ACTION PATH".
std::vector<std::string> calls_of(Machine& machine, const std::function<void()>& action) {
  std::vector<std::string> calls;
  machine.files.before_call = [&](const MemoryFileSystem::Call& call) {
    calls.push_back(fmt::format("{} {}", call.action, call.path));
    return 0;
  };
  action();
  machine.files.before_call = nullptr;
  return calls;
}

void build_within_limit(Machine& machine, int model) {
  const std::vector<StoredVariant> variants = {machine.publish({model})};
  publish_set(machine.store(), variants, {.tag = "live"});
  keep_size_limit(machine.cache(), variants, [](const std::string& warning) { ADD_FAILURE() << warning; });
}

TEST(Footprint, AHitAndAPublishMakeAsManyCallsWithAThousandEntriesAsWithTen) {
  std::vector<std::vector<size_t>> counts;
  for (const int entries : {10, 1000}) {
    Machine machine(entries + 1);
    machine.settings.max_size = 1 << 30;
    for (int model = 1; model <= entries; ++model) build_within_limit(machine, model);
    // A digest's folder is made on first use, which in a large store is past.
    for (const char* area : {"blobs", "variants", "manifests", "entries"}) {
      for (int group = 0; group < 256; ++group) {
        machine.files.make_folder(fmt::format("{}/{}/{:02x}", machine.store().root(), area, group));
      }
    }
    const auto count = [&](const std::function<void()>& action) { return calls_of(machine, action).size(); };
    counts.push_back({count([&] { build_within_limit(machine, 0); }), count([&] { machine.run(model_path(0), {}); }),
                      count([&] { machine.run("live", {}); })});
  }
  EXPECT_EQ(counts[0], counts[1]);
}

TEST(Footprint, AWarmHitReadsNoWeightsAndTakesNoLock) {
  Machine machine(2);
  machine.build({{1}}, {.tag = "live"});
  machine.run(model_path(1), {});
  const std::string pack = machine.store().path_of(Area::blobs, machine.select("live")[0].variant.parts(2).sha256());
  // Whatever read these would miss.
  for (const std::string& path : {pack, model_path(1), std::string("/models/1.data")}) {
    machine.files.flip_byte_unseen(path);
  }
  for (const std::string& reference : {model_path(1), std::string("live")}) {
    const std::vector<std::string> calls = calls_of(machine, [&] {
      const Cache cache = machine.cache();
      const Query query;
      Load load(cache, reference, query);
      Phases phases;
      load.read(phases);
      count_hit(cache, load.chosen().value());
    });
    EXPECT_EQ(std::ranges::count(calls, "map " + pack), 1);
    for (const std::string& call : calls) {
      EXPECT_FALSE(call == "read " + pack || call.starts_with("try_lock") || call.starts_with("sync")) << call;
    }
  }
  machine.settings.verify = Verify::all;
  EXPECT_THROW(machine.load("live", {}), Error);
}

TEST(Footprint, AnImportWritesSharedWeightsOnce) {
  Machine machine(1);
  machine.settings.cache = kLowerFolder;
  const std::vector<StoredVariant> variants = {machine.publish({0, false}), machine.publish({0, true})};
  machine.settings.cache = kStoreFolder;
  const std::vector<std::string> calls =
      calls_of(machine, [&] { publish_set(machine.store(), variants, {.copy = true}); });
  const std::string pack = machine.store().path_of(Area::blobs, variants[0].variant.parts(2).sha256());
  EXPECT_EQ(std::ranges::count(calls, "rename " + pack), 1);
}

TEST(Footprint, AStoreOnANetworkKeepsNoNodeFilesAndIsNotCollectedUnasked) {
  Machine machine(2);
  machine.files.network_folder = kStoreFolder;
  machine.settings.max_size = 1;
  build_within_limit(machine, 0);
  build_within_limit(machine, 1);
  EXPECT_EQ(machine.run(model_path(0), {}), Sample{0});
  EXPECT_EQ(read_counts(machine.cache()).hits, 1);
  // RocksDB goes past the seam, so this stops at the look for the index.
  const std::vector<std::string> calls = calls_of(
      machine, [&] { KernelCache(machine.store(), [](const std::string&) {}).get(std::vector<std::string>{"key"}); });
  EXPECT_EQ(calls.back(), "status " + kNodeFolder + "/v1/index/CURRENT");
  for (const char* part : {"/v1/memo", "/v1/counts-of"}) EXPECT_FALSE(machine.files.list(kNodeFolder + part).empty());
  for (const char* part : {"/v1/memo", "/v1/counts", "/v1/index"}) {
    EXPECT_FALSE(machine.files.status(kStoreFolder + part)) << part;
  }
  EXPECT_EQ(collect_garbage(machine.store(), {.max_size = 1, .size_spares_tags = true}).variants.size(), 1);
}

TEST(Footprint, WhereNoLockCanTellOnlyAgeShowsThatAWriterIsDead) {
  for (const bool on_network : {true, false}) {
    Machine writer(1);
    writer.files.network_folder = on_network ? kStoreFolder : "";
    writer.files.has_locks = on_network;
    Transaction transaction(writer.store());
    transaction.add_blob("in flight");
    transaction.lock();

    Machine other(writer);
    const std::string folder = other.store().root() + "/tmp";
    EXPECT_THROW(collect_garbage(other.store(), {}), Error);
    other.files.clock += kHour;
    collect_garbage(other.store(), {});
    EXPECT_EQ(other.files.list(folder).size(), 3);
    other.files.clock += 24 * kHour;
    collect_garbage(other.store(), {});
    EXPECT_TRUE(other.files.list(folder).empty());
  }
}

}  // namespace
}  // namespace preheat
