// Each errno at each call, and a disk that fills.
#include <gtest/gtest.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "cache/counts.h"
#include "manage/gc.h"
#include "manage/remove.h"
#include "operations.h"

namespace preheat {
namespace {

constexpr int kErrnos[] = {ESTALE, ENOENT, EBUSY, EIO, ENOLCK, ENOSPC, EDQUOT, EACCES, EROFS};
constexpr int kSeemsAbsent = MemoryFileSystem::kSeemsAbsent;
// An operation that goes on for this long would never end.
constexpr int kMostCalls = 10'000;

struct Fault {
  int error_number = 0;
  bool lasts = false;
  int first_call = 0;
};

struct Outcome {
  std::string failed_call;  // empty if the action ended before it
  std::optional<Error> error;
};

Outcome run_with(const Fault& fault, Machine& machine, const std::function<void(Machine&)>& action) {
  Outcome outcome;
  int calls = 0;
  machine.files.before_call = [&](const MemoryFileSystem::Call& call) {
    if (calls > kMostCalls) throw std::logic_error("it does not end");
    const bool is_lock_file = call.path.find("/locks/") != std::string::npos || call.path.ends_with("/lock");
    if (is_lock_file && (call.action == "remove" || call.action == "rename")) ADD_FAILURE() << "removed " << call.path;
    const int number = calls++;
    if (number == fault.first_call) outcome.failed_call = fmt::format("{} {}", call.action, call.path);
    return number == fault.first_call || (fault.lasts && number > fault.first_call) ? fault.error_number : 0;
  };
  try {
    action(machine);
  } catch (const Error& error) {
    outcome.error = error;
  }
  machine.files.before_call = nullptr;
  return outcome;
}

using Check = std::function<void(Machine&, const Fault&, const Outcome&)>;

// An error must name its cause, and must never call a sound store damaged.
void check_message(const Fault& fault, const Error& error) {
  if (fault.error_number == kSeemsAbsent) return;
  const std::string message = error.what();
  if (error.kind() == ErrorKind::corrupt ||
      message.find(std::generic_category().message(fault.error_number)) == std::string::npos) {
    throw std::logic_error("an unclear error: " + message);
  }
}

void fail_each_call(const Machine& start, const std::function<void(Machine&)>& action, bool may_seem_absent,
                    const Check& check) {
  std::vector<int> error_numbers(std::begin(kErrnos), std::end(kErrnos));
  if (may_seem_absent) error_numbers.push_back(kSeemsAbsent);
  int injections = 0;
  int errors = 0;
  for (int call = 0;; ++call) {
    for (size_t i = 0; i < error_numbers.size(); ++i) {
      for (const bool lasts : {false, true}) {
        // Under stress, both ways; otherwise they take turns.
        if (stress_factor() == 1 && lasts == ((call + i) % 2 == 0)) continue;
        const int error_number = error_numbers[i];
        const Fault fault = {error_number, lasts, call};
        Machine machine(start);
        Outcome outcome;
        ASSERT_NO_THROW({
          outcome = run_with(fault, machine, action);
          if (outcome.error) check_message(fault, *outcome.error);
          check(machine, fault, outcome);
        }) << "errno "
           << error_number << (lasts ? " from call " : " at call ") << call << ", " << outcome.failed_call;
        if (outcome.failed_call.empty()) {
          EXPECT_GT(errors, 0);
          return testing::Test::RecordProperty("injections", injections);
        }
        ++injections;
        errors += outcome.error.has_value();
      }
    }
  }
}

using Errno = testing::TestWithParam<Operation>;

TEST_P(Errno, GivesTheResultOrAClearErrorAndLeavesTheStoreSound) {
  Trial trial(GetParam());
  const auto check = [&](Machine& machine, const Fault& fault, const Outcome& outcome) {
    // Where a file only seems absent, the operation is done on what it saw.
    if (outcome.error || fault.error_number == kSeemsAbsent) return trial.check_recovers(machine);
    machine.files.lose_power();
    trial.check_done(machine);
  };
  // A collector has to believe what it is told of a folder's contents.
  fail_each_call(trial.start(), GetParam().run, !GetParam().removes, check);
}

TEST_P(Errno, OnADiskThatFillsGivesTheResultOrLeavesNoTemporaryFile) {
  Trial trial(GetParam());
  for (uint64_t room = 0;; room += 61) {
    Machine machine(trial.start());
    machine.files.capacity = machine.files.used_bytes() + room;
    const Outcome outcome = run_with({}, machine, GetParam().run);
    machine.files.capacity.reset();
    for (const auto& [path, data] : machine.files.contents()) {
      EXPECT_FALSE(is_temporary(path)) << path << " with room " << room;
    }
    if (!outcome.error) return trial.check_done(machine);
    check_message({ENOSPC}, *outcome.error);
    ASSERT_NO_THROW(trial.check_recovers(machine)) << "with room " << room;
  }
}

INSTANTIATE_TEST_SUITE_P(, Errno, testing::ValuesIn(all_operations()), testing::PrintToStringParamName());

TEST(FullDisk, GcAndRmFreeSpaceAndSayWhatWent) {
  for (const bool has_bookkeeping : {true, false}) {
    for (const bool by_gc : {true, false}) {
      Machine machine(2);
      machine.build({{0}}, {.tag = "old"});
      machine.build({{1}}, {.pin = true});
      if (!has_bookkeeping) {
        for (const char* name : {"/usage", "/locks", "/tmp"}) remove_tree(machine.files, machine.store().root() + name);
      }
      machine.files.capacity = machine.files.used_bytes();
      const Swept swept =
          by_gc ? collect_garbage(machine.store(), {.max_size = 0}) : remove_from(machine.store(), {.tags = {"old"}});
      EXPECT_EQ(swept.variants.size(), 1);
      EXPECT_LT(machine.files.used_bytes(), machine.files.capacity);
      EXPECT_EQ(view_of(machine),
                (View{{"model 1 cpu", "hits"}, {"pin 1 cpu", "pinned"}, {"variant 1 cpu", "stored"}}));
      EXPECT_TRUE(machine.damaged_paths().empty());
      EXPECT_THROW(machine.run("old", {}), Miss);
      EXPECT_EQ(read_counts(machine.cache()).misses.at("evicted"), 1);
    }
  }
}

class LoadErrno : public testing::TestWithParam<std::string> {
 protected:
  LoadErrno() {
    start.build({{1}}, {.tag = "live"});
    remove_tree(start.files, start.store().root() + "/memo");
    start.files.clock += kHour;
  }

  Machine start{2};
};

TEST_P(LoadErrno, GivesTheProgramOrAClearErrorAndCountsNoMoreThanItself) {
  // Up to the hit that folds the log for the second time, which is the one with the most to do.
  const std::string counts = start.store().root() + "/counts";
  start.files.make_folder(counts);
  write_file(start.files, counts + "/old", "hit 10\n");
  write_file(start.files, counts + "/log", "hit 100\n" + std::string(16 << 10, ' ') + "\n");
  const auto run = [](Machine& machine) {
    if (machine.run(GetParam(), query_for({1})) != Sample{1}) throw std::logic_error("the wrong program");
  };
  fail_each_call(start, run, true, [&](Machine& machine, const Fault& fault, const Outcome& outcome) {
    run(machine);
    const uint64_t hits = read_counts(machine.cache()).hits;
    // A fold that is cut short loses one log.
    const bool is_right = hits == 111 || (hits == 112 && !outcome.error) || hits == 102;
    if (!is_right && fault.error_number != kSeemsAbsent) throw std::logic_error(fmt::format("{} hits", hits));
  });
}

INSTANTIATE_TEST_SUITE_P(, LoadErrno, testing::Values("live", model_path(1)));

TEST(StoreErrno, GcOnANetworkTakesNoListedFileForAbsent) {
  Machine start(2);
  start.files.network_folder = kStoreFolder;
  start.build({{0}}, {.tag = "live"});
  start.build({{1}}, {.pin = true});
  const View before = view_of(start);
  for (const char* area : {"/tags", "/manifests", "/variants"}) {
    for (const auto& file : start.files.contents(start.store().root() + area)) {
      Machine machine(start);
      machine.files.before_call = [&](const MemoryFileSystem::Call& call) {
        return call.action == "open" && call.path == file.first ? kSeemsAbsent : 0;
      };
      EXPECT_THROW(collect_garbage(machine.store(), {.max_size = 0, .size_spares_tags = true}), Error) << file.first;
      machine.files.before_call = nullptr;
      EXPECT_EQ(view_of(machine), before);
    }
  }
}

TEST(StoreErrno, APublishEndsThoughItNeverFindsItsOwnLockFile) {
  Machine machine(1);
  int looks = 0;
  machine.files.before_call = [&](const MemoryFileSystem::Call& call) {
    if (call.action != "status" || !is_temporary(call.path)) return 0;
    if (++looks > kMostCalls) throw std::logic_error("it does not end");
    // By its path, that is: the look through the open file comes only after that one has succeeded.
    return call.path.find('.') == std::string::npos ? kSeemsAbsent : 0;
  };
  machine.publish({0});
  EXPECT_EQ(machine.load(model_path(0), {}), Sample{0});
  EXPECT_TRUE(machine.files.list(machine.store().root() + "/tmp").empty());
}

TEST(StoreErrno, NeverUncoversTheTagOfALowerStore) {
  Machine start(2);
  start.settings.cache = kLowerFolder;
  start.build({{0}}, {.tag = "live"});
  start.settings = {.cache = kStoreFolder, .read_only_caches = {kLowerFolder}};
  start.build({{1}}, {.tag = "live"});
  Sample loaded;
  const auto load = [&](Machine& machine) { loaded = machine.load("live", {}); };
  fail_each_call(start, load, false, [&](Machine&, const Fault& fault, const Outcome& outcome) {
    // A store that this user may not enter is not one of theirs.
    if (!outcome.error && loaded.model != 1 && fault.error_number != EACCES) throw std::logic_error("the hidden tag");
  });
}

}  // namespace
}  // namespace preheat
