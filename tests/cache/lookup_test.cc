#include <set>
#include <thread>

#include "cache/memo.h"
#include "fixture.h"
#include "manage/check.h"

namespace preheat {
namespace {

using Lookup = StoreTest;

auto gpu(std::optional<int> sm) {
  return [sm] { return sm; };
}

TEST(Hash, MatchesPublishedVectors) {
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(xxh3(""), "99aa06d3014798d86001c324468d497f");
  const std::string text(5000, 'x');
  Hasher pieces;
  pieces.add(text.substr(0, 1));
  pieces.add(text.substr(1));
  EXPECT_EQ(pieces.sha256(), sha256(text));
  EXPECT_EQ(pieces.xxh3(), xxh3(text));
}

TEST(Request, EveryOptionChangesTheKeyAndADefaultDoesNot) {
  const int32_t values[] = {1, 2};
  const auto bound = [&](DType dtype, std::vector<int64_t> shape, int first) {
    return ProgramOptions{.bindings = {{"x", {"x", dtype, std::move(shape), values + first}}}};
  };
  const std::vector<ProgramOptions> options = {{},
                                               {.precision = Precision::f16},
                                               {.streams = 2},
                                               {.dims = {{"n", {1, 8}}}},
                                               {.dims = {{"n", {2, 8}}}},
                                               {.dims = {{"n", {1, 9}}}},
                                               {.dims = {{"m", {1, 8}}}},
                                               {.shapes = {{"x", {"1", "23"}}}},
                                               {.shapes = {{"x", {"12", "3"}}}},
                                               bound(DType::i32, {1}, 0),
                                               bound(DType::i32, {1}, 1),
                                               bound(DType::u32, {1}, 0),
                                               bound(DType::i32, {}, 0)};
  std::set<std::string> keys = {key_of(make_request("other", {}, {})),
                                key_of(make_request("m", parse_target("cpu:x86-64-v3"), {}))};
  for (const ProgramOptions& one : options) keys.insert(key_of(make_request("m", {}, one)));
  EXPECT_EQ(keys.size(), options.size() + 2);
  EXPECT_EQ(key_of(make_request("m", {}, {.streams = 1})), key_of(make_request("m", {}, {})));
}

TEST_F(Lookup, FindsAVariantByModelTagDigestAndPrefix) {
  EXPECT_ERROR(choose(model), 3, "nothing is stored");
  EXPECT_FALSE(files.status(store.folder())) << "a look-up created the store";
  const std::vector<StoredVariant> variants = {publish(cpu)};
  const std::string manifest = publish_set(store, variants, {.tag = "team/model:v1"});
  const std::string& digest = variants[0].digest;
  for (const std::string& reference :
       {model, std::string("team/model:v1"), manifest, digest, "sha256:" + digest, abbreviate(manifest)}) {
    EXPECT_EQ(choose(reference), digest) << reference;
  }
  EXPECT_ERROR(choose("unknown"), 3, "'unknown'");
  EXPECT_ERROR(choose(folder + "/absent.onnx"), 2, "absent.onnx");

  const ProgramImage image = read_image(variants[0]);
  std::filesystem::remove_all(store.folder());
  EXPECT_EQ(image.code.view, "code");
  EXPECT_EQ(image.weight_packs.at(0).view, weights);
}

TEST_F(Lookup, TakesTheTightestRangeThatCoversTheInputs) {
  const std::string wide = publish(cpu, {.dims = {{"n", {1, 512}}}}).digest;
  const std::string tight = publish(cpu, {.dims = {{"n", {1, 8}}}}).digest;
  const auto choose_for = [&](const std::string& reference, int64_t size) {
    const std::vector<TensorView> inputs = {{.name = "x", .shape = {size}}};
    return choose(reference, {.inputs = inputs});
  };
  EXPECT_EQ(choose_for(model, 8), tight);
  EXPECT_EQ(choose_for(model, 9), wide);
  EXPECT_EQ(choose(model, {.options = {.dims = {{"n", {4, 100}}}}}), wide);
  EXPECT_ERROR(choose_for(model, 513), 3, "wanted 513");
  EXPECT_ERROR(choose_for(tight, 9), 2, "dim 'n': built 1..8, wanted 9");
  EXPECT_ERROR(choose(tight, {.options = {.dims = {{"m", {1, 1}}}}}), 2, "only n=1..8");
}

TEST_F(Lookup, AnOmittedOptionIsItsDefaultForAModelAndAnythingForADigest) {
  std::vector<StoredVariant> variants = {publish(cpu, {.precision = Precision::f16})};
  EXPECT_ERROR(choose(model), 3, "precision: built f16, wanted model");
  EXPECT_EQ(choose(variants[0].digest), variants[0].digest);

  variants.push_back(publish(cpu, {.precision = Precision::bf16}));
  const std::string manifest = publish_set(store, variants);
  EXPECT_ERROR(choose(manifest), 2, "--precision bf16");
  EXPECT_EQ(choose(manifest, {.options = {.precision = Precision::bf16}}), variants[1].digest);
}

TEST_F(Lookup, AnotherCompilerMissesByModelAndStillRunsByDigest) {
  const StoredVariant current = publish(cpu);
  const pb::Program program = read_program(current);
  files.remove(store.entry_path(current.variant.request().model(), current.variant.key()));
  pb::Variant older;
  *older.mutable_request() = current.variant.request();
  older.mutable_request()->set_compiler(sha256("older"));
  Transaction transaction(store);
  const std::string digest = publish_variant(transaction, program, older, {}).digest;
  EXPECT_ERROR(choose(model), 3, "compiler: built");
  EXPECT_EQ(choose(digest), digest);
}

TEST_F(Lookup, PrefersTheGpuThenTheBestTarget) {
  const auto unusable = []() -> std::optional<int> { throw Error(ErrorKind::failed, "unusable"); };
  publish("cpu:x86-64-v2");
  publish("cpu:aarch64");
  const std::string best_cpu = publish(cpu).digest;
  EXPECT_EQ(choose(model, {.probe_gpu = unusable}), best_cpu) << "nothing was built for a GPU";

  const std::string sm_86 = publish("cuda:sm_86").digest;
  const std::string sm_90 = publish("cuda:sm_90").digest;
  EXPECT_EQ(choose(model, {.probe_gpu = gpu(std::nullopt)}), best_cpu);
  EXPECT_EQ(choose(model, {.probe_gpu = gpu(89)}), sm_86);
  EXPECT_EQ(choose(model, {.probe_gpu = gpu(120)}), sm_90);
  EXPECT_EQ(choose(model, {.target = parse_target_choice("cuda:sm_86"), .probe_gpu = gpu(90)}), sm_86);
  EXPECT_EQ(choose(model, {.target = parse_target_choice("cpu"), .probe_gpu = unusable}), best_cpu);
  EXPECT_ERROR(choose(model, {.probe_gpu = unusable}), 1, "unusable");
  EXPECT_ERROR(choose(model, {.probe_gpu = gpu(80)}), 3, "one that runs on cuda:sm_80");
  EXPECT_ERROR(choose(model, {.target = parse_target_choice("cuda"), .probe_gpu = gpu(std::nullopt)}), 1,
               "no NVIDIA GPU");
  const char* foreign = host_cpu_level() == CpuLevel::aarch64 ? "cpu:x86-64-v2" : "cpu:aarch64";
  EXPECT_ERROR(choose(model, {.target = parse_target_choice(foreign)}), 2, "cannot run");
}

TEST_F(Lookup, TheMemoVouchesOnlyForFilesThatHaveSettled) {
  if (!files.open(model)->has_reliable_times()) GTEST_SKIP() << "this file system's times cannot be relied on";
  const StoredVariant stored = publish(cpu);
  const auto recall = [&](const std::string& path) { return Memo(store).recall(*files.status(path)); };
  const std::string pack = stored.variant.parts(1).sha256();
  EXPECT_EQ(recall(store.path_of(Area::blobs, pack)), pack) << "the builder vouches for its packs";
  choose(model);
  EXPECT_EQ(recall(model), std::nullopt);

  files.clock_offset = 3 * kNanosecondsPerSecond;
  choose(model);
  EXPECT_EQ(recall(model), sha256("a model"));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // the real clock has to tick too
  flip_byte(model, 3);
  EXPECT_ERROR(choose(model), 3, "changed");
}

TEST_F(Lookup, VerifyChoosesWhichPacksAreRead) {
  const StoredVariant stored = publish(cpu);
  const std::string digest = stored.variant.parts(1).sha256();
  const std::string pack = store.path_of(Area::blobs, digest);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  flip_byte(pack, 100);
  EXPECT_NO_THROW(read_image(stored, Verify::code));
  EXPECT_ERROR(read_image(stored, Verify::changed), 4, digest);

  Memo(store).remember(pack, *files.status(pack), digest);  // as after damage that no time shows
  EXPECT_NO_THROW(read_image(stored, Verify::changed));
  EXPECT_ERROR(read_image(stored, Verify::all), 4, digest);
  EXPECT_ERROR(read_image(stored, Verify::changed), 4, digest);
  publish(cpu);
  EXPECT_EQ(read_image(stored, Verify::all).weight_packs.at(0).view, weights);
  files.remove(pack);
  EXPECT_ERROR(read_image(stored), 3, "missing");
}

TEST_F(Lookup, OneRecordVouchesForManyPacksUntilAnyIsDamaged) {
  if (!files.open(model)->has_reliable_times()) GTEST_SKIP() << "this file system's times cannot be relied on";
  Blobs packs;
  {
    Transaction transaction(store);
    for (const char* bytes : {"first", "second", "third"}) {
      transaction.append_to_pack(bytes);
      *packs.Add() = transaction.finish_pack();
    }
    transaction.commit();
  }
  const auto path = [&](int i) { return store.path_of(Area::blobs, packs[i].sha256()); };
  const auto statuses = [&] {
    return std::vector{*files.status(path(0)), *files.status(path(1)), *files.status(path(2))};
  };
  const auto source = blobs_of(store);
  source->map(packs, Verify::changed);
  EXPECT_TRUE(Memo(store).vouches_for_all(packs, statuses()));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  flip_byte(path(1), 0);
  EXPECT_ERROR(source->map(packs, Verify::changed), 4, packs[1].sha256());

  Memo(store).remember(path(1), statuses()[1], packs[1].sha256());  // as after damage that no time shows
  source->map(packs, Verify::changed);
  EXPECT_TRUE(Memo(store).vouches_for_all(packs, statuses()));
  EXPECT_FALSE(check_store(store, {}).damage.empty());
  EXPECT_ERROR(source->map(packs, Verify::changed), 4, packs[1].sha256());
}

TEST_F(Lookup, JunkAndMisfiledEntriesStopNothingElse) {
  const StoredVariant good = publish(cpu);
  const std::string& digest = good.variant.request().model();
  const std::string entry = store.entry_path(digest, good.variant.key());
  write_file(files, store.entry_path(digest, sha256("another key")), files.open(entry)->read());
  for (const std::string& parent : {folder_of(entry), store.root(), store.root() + "/entries", store.root() + "/tmp"}) {
    write_file(files, parent + "/.DS_Store", "junk");
  }
  EXPECT_EQ(find_candidates(cache(), model).variants.size(), 1);
  EXPECT_EQ(choose(model), good.digest);
  EXPECT_EQ(publish(cpu).digest, good.digest);
  const Catalogue catalogue = read_catalogue(store);
  EXPECT_EQ(catalogue.variants.size(), 1);
  EXPECT_EQ(check_store(store, {}).damage.size(), 1);
}

TEST_F(Lookup, ANewerFormatIsRefusedByName) {
  pb::Variant variant = publish(cpu).variant;
  variant.set_format_version(kStoreFormat + 1);
  Transaction transaction(store);
  const std::string digest = sha256(variant.SerializeAsString());
  transaction.add_file(store.path_of(Area::variants, digest), variant.SerializeAsString());
  transaction.commit();
  EXPECT_ERROR(choose(digest), 2, "format version 2");
}

}  // namespace
}  // namespace preheat
