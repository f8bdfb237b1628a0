#include <algorithm>

#include "cache/lock.h"
#include "cache/tags.h"
#include "fixture.h"
#include "index/kernel_cache.h"
#include "manage/sweep.h"

namespace preheat {
namespace {

using Writing = StoreTest;
using std::chrono::milliseconds;

TEST_F(Writing, BlobsAreDurableBeforeTheEntryThatNamesThem) {
  const StoredVariant stored = publish(cpu);
  const pb::Variant& variant = stored.variant;
  const auto entry =
      std::ranges::find(files.events, "rename " + store.entry_path(variant.request().model(), variant.key()));
  ASSERT_NE(entry, files.events.end());
  for (const std::string& path :
       {store.path_of(Area::variants, stored.digest), store.path_of(Area::blobs, variant.programs(0).sha256()),
        store.path_of(Area::blobs, variant.parts(0).sha256()), store.path_of(Area::blobs, variant.parts(1).sha256())}) {
    const auto renamed = std::find(files.events.begin(), entry, "rename " + path);
    EXPECT_NE(std::find(renamed, entry, "sync " + folder_of(path)), entry) << path;
  }
}

TEST_F(Writing, AFailureAtAnyCallLeavesAWholeEntryOrNone) {
  int failures = 0;
  for (int call = 0;; ++call) {
    std::filesystem::remove_all(store.folder());
    files.calls_until_failure = call;
    failures += error_of([&] { publish(cpu); }) != "no error";
    if (files.calls_until_failure.exchange(-1) >= 0) break;
    for (const StoredVariant& stored : find_candidates(cache(), model).variants) {
      EXPECT_EQ(read_image(stored, Verify::all).weight_packs.at(0).view, weights) << call;
    }
    {
      const Transaction next(store);
    }
    EXPECT_TRUE(files.list(store.root() + "/tmp").empty()) << call;
  }
  EXPECT_GT(failures, 20);
}

TEST_F(Writing, ATransactionSweepsOnlyWhatTheDeadLeft) {
  Transaction live(store);
  const pb::Blob blob = live.add_blob("in flight");
  write_file(files, store.root() + "/tmp/00000000deadbeef", "");
  write_file(files, store.root() + "/tmp/00000000deadbeef.0", "half");
  write_file(files, store.root() + "/tmp/notes.txt", "the user's");
  {
    const Transaction next(store);
  }
  EXPECT_EQ(files.list(store.root() + "/tmp").size(), 3);
  EXPECT_ERROR(blobs_of(store)->read(blob), 3, "missing");
  live.commit();
  EXPECT_EQ(blobs_of(store)->read(blob).view, "in flight");
}

TEST_F(Writing, ACollectionWaitsForAKilledWriterToLetGo) {
  publish(cpu);
  const std::string owner = store.root() + "/tmp/00000000deadbeef";
  std::unique_ptr<File> dying = files.create(owner, FileSystem::Mode::keep);
  ASSERT_TRUE(dying->try_lock());
  write_file(files, owner + ".commit", "");
  EXPECT_NO_THROW(Sweep(store, false, [&] { dying.reset(); }));
  EXPECT_TRUE(files.list(store.root() + "/tmp").empty());
}

TEST_F(Writing, AModelThatChangesAfterHashingIsNoticed) {
  for (const int64_t age : {0, 3}) {
    files.clock_offset = age * kNanosecondsPerSecond;
    const ModelFiles hashed(Memo::none(files), model);
    hashed.confirm_unchanged(Memo::none(files));
    if (age > 0) std::this_thread::sleep_for(milliseconds(20));  // the real clock has to tick too
    flip_byte(model, 0);
    EXPECT_ERROR(hashed.confirm_unchanged(Memo::none(files)), 1, "changed while");
  }
}

TEST_F(Writing, ATagKeepsItsHistory) {
  const std::string first = publish_set(store, std::vector{publish(cpu)});
  const std::string second = publish_set(store, std::vector{publish(cpu, {.streams = 2})});
  Transaction transaction(store);
  for (const std::string& manifest : {first, first, second}) commit_tag(transaction, "latest", manifest);
  const pb::Tag tag = store.read_tag("latest").value();
  ASSERT_EQ(tag.history_size(), 2);
  EXPECT_EQ(tag.history(0).manifest(), first);
  EXPECT_EQ(find_candidates(cache(), "latest").manifest, second);
  for (const char* name : {"", "../x", ".hidden", "a b", "a%b", "m.onnx"})
    EXPECT_ERROR(commit_tag(transaction, name, first), 2, "tag");
}

TEST_F(Writing, ALockIsAwaitedWhileItsHolderLivesAndNoLonger) {
  constexpr milliseconds kPatience{1000};
  auto holder = std::make_unique<StoreLock>(store, "lock", nullptr, kPatience);
  const auto release_at = std::chrono::steady_clock::now() + kPatience * 3 / 2;
  const auto release_in_time = [&] {
    if (std::chrono::steady_clock::now() > release_at) holder.reset();
  };
  EXPECT_TRUE(StoreLock(store, "lock", release_in_time, kPatience).held());

  const std::unique_ptr<File> stopped = files.create(store.root() + "/locks/lock", FileSystem::Mode::keep);
  ASSERT_TRUE(stopped->try_lock());
  EXPECT_FALSE(StoreLock(store, "lock", nullptr, milliseconds(30)).held());
}

TEST_F(Writing, TheKernelCacheStaysInFewFilesAndSurvivesDamage) {
  publish(cpu);
  int warnings = 0;
  const KernelCache cache(store, [&](const std::string&) { ++warnings; });
  const std::string index = store.root() + "/index";
  std::vector<std::string> keys;
  const auto put_one = [&] {
    keys.push_back(KernelCache::key_of("cc", std::to_string(keys.size())));
    cache.put(std::vector<KernelCache::Item>{{keys.back(), "object of " + keys.back()}});
  };
  for (int i = 0; i < 30; ++i) put_one();
  const auto found = cache.get(keys);
  for (size_t i = 0; i < keys.size(); ++i) EXPECT_EQ(found[i], "object of " + keys[i]);
  EXPECT_EQ(cache.get(std::vector{KernelCache::key_of("another cc", "0")})[0], std::nullopt);
  EXPECT_LT(files.list(index).size(), 25);
  EXPECT_EQ(warnings, 0);

  for (const std::string& name : files.list(index)) {
    if (name.ends_with(".sst")) flip_byte(index + "/" + name, 100);
  }
  EXPECT_NE(cache.check(), std::nullopt);
  const auto survivors = cache.get(keys);
  for (size_t i = 0; i < keys.size(); ++i) EXPECT_TRUE(!survivors[i] || survivors[i] == found[i]);
  EXPECT_GT(std::count(survivors.begin(), survivors.end(), std::nullopt), 0);
  EXPECT_EQ(warnings, 1);
  put_one();
  EXPECT_EQ(cache.get(keys).back(), "object of " + keys.back());
}

}  // namespace
}  // namespace preheat
