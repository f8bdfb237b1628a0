// Seeded random operations, on a store and on a model of it.
#include <gtest/gtest.h>

#include "base/error.h"
#include "cache/counts.h"
#include "cache/tags.h"
#include "manage/remove.h"
#include "store_model.h"

namespace preheat {
namespace {

constexpr int kModels = 6;
constexpr int kSteps = 300;
constexpr const char* kTags[] = {"red", "green", "old/blue:1"};

std::map<std::string, uint64_t> counted_files(const Machine& machine, const std::vector<std::string>& areas) {
  std::map<std::string, uint64_t> sizes;
  for (const std::string& area : areas) {
    for (const auto& [path, data] : machine.files.contents(kStoreFolder + "/v1/" + area)) sizes[path] = data.size();
  }
  return sizes;
}

Footprints measure_footprints() {
  Footprints footprints;
  for (int model = 0; model < kModels; ++model) {
    const Sample cpu = {model, false};
    const Sample gpu = {model, true};
    for (const std::vector<Sample>& samples : {std::vector{cpu}, {gpu}, {cpu, gpu}}) {
      Machine machine(kModels);
      machine.build(samples);
      footprints.manifest_bytes[{samples.begin(), samples.end()}] =
          counted_files(machine, {"manifests"}).begin()->second;
      if (samples.size() > 1) continue;
      footprints.digests[samples[0]] = machine.select(model_path(model))[0].digest;
      footprints.files[samples[0]] = counted_files(machine, {"blobs", "variants", "entries", "external"});
    }
  }
  return footprints;
}

int status_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return static_cast<int>(error.kind());
  }
  return 0;
}

std::string describe(const Swept& swept) {
  std::string text = fmt::format("freed {}, left {}:", swept.freed_bytes, swept.remaining_bytes);
  for (const ListedVariant& listed : swept.variants) text += " " + describe(sample_of(listed.stored));
  for (const std::string& tag : swept.tags) text += " " + tag;
  return text;
}

class RandomOperations : public testing::TestWithParam<int> {
 protected:
  RandomOperations() {
    static const Footprints footprints = measure_footprints();
    model.footprints = &footprints;
    machine.settings.cache = kLowerFolder;
    machine.build({{4, false}, {4, true}}, {.tag = "red"});
    machine.build({{5, false}});
    model.lower = {{4, false}, {4, true}, {5, false}};
    model.lower_tags["red"] = {{4, false}, {4, true}};
    machine.files.read_only_folder = kLowerFolder;
    machine.settings = {.cache = kStoreFolder, .read_only_caches = {kLowerFolder}};
    if (GetParam() % 2 == 1) machine.settings.max_size = 3000 + below(10'000);
  }

  int below(int limit) { return static_cast<int>(random() % limit); }
  Sample any_sample() { return {below(kModels), below(2) == 0}; }
  std::string any_tag() { return kTags[below(std::size(kTags))]; }

  void add(const std::vector<StoredVariant>& variants, const std::string& tag, bool pin) {
    Samples samples;
    for (const StoredVariant& stored : variants) samples.insert(sample_of(stored));
    publish_set(machine.store(), variants, {.tag = tag, .pin = pin});
    model.add(samples, tag, pin);
    const std::optional<uint64_t> limit = machine.settings.max_size;
    if (!limit) return;
    bool warned = false;
    keep_size_limit(machine.cache(), variants, [&](const std::string&) { warned = true; });
    // Where tags and pins alone are over the limit, it need not look each time.
    if (model.bytes(true) > *limit && !warned) return;
    model.collect({.max_size = limit, .size_spares_tags = true}, samples);
    EXPECT_EQ(warned, model.bytes() > *limit);
  }

  void build() {
    const Sample first = any_sample();
    std::vector<StoredVariant> variants = {machine.publish(first)};
    if (below(2) == 0) variants.push_back(machine.publish({first.model, !first.on_gpu}));
    for (const StoredVariant& stored : variants) model.last_uses[sample_of(stored)] = model.now;
    add(variants, below(3) == 0 ? any_tag() : "", false);
  }

  void tag_or_pin() {
    const int number = below(kModels);
    const std::string tag = below(2) == 0 ? any_tag() : "";
    const Samples named =
        tag.empty() ? Samples{{number, false}, {number, true}} : model.value_of(tag).value_or(Samples());
    std::vector<StoredVariant> variants;
    status_of([&] { variants = machine.select(tag.empty() ? model_path(number) : tag); });
    ASSERT_EQ(variants.size(), model.available(named).size());
    const bool pins = below(4) == 0;
    if (!variants.empty()) add(variants, pins ? "" : any_tag(), pins);
  }

  void release() {
    for (int i = 0; i < 4; ++i) {
      const Sample sample = any_sample();
      EXPECT_EQ(unpin(machine.store(), model.footprints->digests.at(sample)), model.pins.erase(sample) == 1);
    }
    if (below(3) != 0) return;
    const std::string tag = any_tag();
    EXPECT_EQ(status_of([&] { delete_tag(machine.store(), tag); }), model.tags.erase(tag) == 1 ? 0 : 3);
  }

  void roll_back() {
    const std::string tag = any_tag();
    EXPECT_EQ(status_of([&] { roll_back_tag(machine.store(), tag); }), model.roll_back(tag));
  }

  void run() {
    Sample sample = any_sample();
    const std::string tag = below(2) == 0 ? any_tag() : "";
    if (const std::optional<Samples> value = model.value_of(tag)) sample.model = value->begin()->model;
    const std::string expected = model.run(sample, tag);
    // Now and then enough hits to fill the log of counts.
    const int repeats = expected == "hit" && below(10) == 0 ? 400 : 1;
    for (int i = 0; i < repeats; ++i) {
      std::string outcome = "hit";
      try {
        EXPECT_EQ(machine.run(tag.empty() ? model_path(sample.model) : tag, query_for(sample)), sample);
        saved_milliseconds += 100 + sample.model;
      } catch (const Miss& miss) {
        outcome = name_of(miss.reason().cause);
      }
      ASSERT_EQ(outcome, expected) << describe(sample) << " by '" << tag << "'";
      ++outcomes[outcome];
    }
  }

  // A dry run first, which must change nothing and foretell the real one.
  int sweep(const std::function<Swept(bool dry_run)>& action, const std::function<void()>& on_model) {
    const uint64_t bytes_before = model.bytes();
    on_model();
    return status_of([&] {
      const std::string disk = machine.fingerprint();
      const Swept foretold = action(true);
      EXPECT_EQ(machine.fingerprint(), disk);
      const Swept swept = action(false);
      EXPECT_EQ(describe(swept), describe(foretold));
      EXPECT_EQ(swept.remaining_bytes, model.bytes());
      EXPECT_EQ(swept.freed_bytes, bytes_before - model.bytes());
    });
  }

  void remove() {
    const Sample sample = any_sample();
    const std::string tag = any_tag();
    const bool by_tag = below(3) == 0;
    RemovalOrder order;
    (by_tag ? order.tags : order.variants).insert(by_tag ? tag : model.footprints->digests.at(sample));
    int expected = 0;
    const int status = sweep(
        [&](bool dry_run) {
          order.dry_run = dry_run;
          return remove_from(machine.store(), order);
        },
        [&] { by_tag ? model.remove_tag(tag) : void(expected = model.remove_variant(sample)); });
    EXPECT_EQ(status, expected);
  }

  void collect() {
    GcOptions options = {.size_spares_tags = below(3) == 0};
    if (below(2) == 0) options.max_age = (5 + below(40)) * 3600;
    if (below(2) == 0) options.max_size = model.bytes() * (3 + below(8)) / 10;
    const auto action = [&](bool dry_run) {
      options.dry_run = dry_run;
      return collect_garbage(machine.store(), options);
    };
    EXPECT_EQ(sweep(action, [&] { model.collect(options); }), 0);
  }

  void expect_agreement() {
    const Catalogue catalogue = read_catalogue(machine.store());
    std::map<Sample, int64_t> last_uses;
    for (const auto& [digest, listed] : catalogue.variants) {
      const Sample sample = sample_of(listed.stored);
      last_uses[sample] = listed.last_used;
      EXPECT_EQ(listed.pinned, model.pins.contains(sample)) << describe(sample);
      EXPECT_EQ(std::set(listed.tags.begin(), listed.tags.end()), model.tags_of(sample)) << describe(sample);
    }
    EXPECT_EQ(last_uses, model.last_uses);
    EXPECT_EQ(catalogue.tags.size(), model.tags.size());
    for (const auto& [name, tag] : model.tags) {
      EXPECT_EQ(require_tag(machine.store(), name).history_size(), tag.history_size) << name;
    }
    uint64_t bytes = 0;
    for (const auto& [path, size] : counted_files(machine, {"blobs", "variants", "manifests", "entries", "external"})) {
      bytes += size;
    }
    EXPECT_EQ(bytes, model.bytes());
  }

  std::mt19937 random{static_cast<uint32_t>(GetParam())};
  Machine machine{kModels};
  StoreModel model;
  std::map<std::string, uint64_t> outcomes;
  uint64_t saved_milliseconds = 0;
};

TEST_P(RandomOperations, AgreeWithTheModel) {
  // Each as often as it is listed. The first makes the store.
  const std::vector<std::string_view> choices = {"build", "build", "build",   "build",     "build",    "tag", "tag",
                                                 "tag",   "run",   "run",     "run",       "run",      "run", "run",
                                                 "rm",    "gc",    "release", "roll back", "roll back"};
  for (int step = 0; step < kSteps && !HasFailure(); ++step) {
    model.now = machine.files.clock += kHour;
    const std::string_view choice = choices[step == 0 ? 0 : random() % choices.size()];
    SCOPED_TRACE(fmt::format("step {}: {}", step, choice));
    if (choice == "build") build();
    if (choice == "tag") tag_or_pin();
    if (choice == "run") run();
    if (choice == "rm") remove();
    if (choice == "gc") collect();
    if (choice == "release") release();
    if (choice == "roll back") roll_back();
    expect_agreement();
  }
  EXPECT_TRUE(machine.damaged_paths().empty());
  const Counts counts = read_counts(machine.cache());
  EXPECT_EQ(counts.hits, outcomes["hit"]);
  EXPECT_EQ(counts.saved_milliseconds, saved_milliseconds);
  for (const auto& [cause, count] : counts.misses) EXPECT_EQ(count, outcomes[cause]) << cause;
}

INSTANTIATE_TEST_SUITE_P(, RandomOperations, testing::Range(0, 10 * stress_factor()));

}  // namespace
}  // namespace preheat
