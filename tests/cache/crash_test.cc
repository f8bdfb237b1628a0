// A kill or a power loss before each step that writes.
#include <gtest/gtest.h>

#include "manage/gc.h"
#include "operations.h"

namespace preheat {
namespace {

class Crash : public testing::TestWithParam<Operation> {
 protected:
  // Calls `check` with what a kill would leave at each step of the operation, and at its end.
  void at_each_step(const std::function<void(const Machine&)>& check) {
    std::vector<std::pair<std::string, Machine>> steps;
    Machine machine(trial.start());
    machine.files.before_call = [&](const MemoryFileSystem::Call& call) {
      if (call.writes) steps.emplace_back(std::string(call.action) + " " + call.path, machine);
      return 0;
    };
    GetParam().run(machine);
    steps.emplace_back("the end", machine);
    for (const auto& [step, killed] : steps) ASSERT_NO_THROW(check(killed)) << "before " << step;
    RecordProperty("steps", static_cast<int>(steps.size()));
  }

  // With none of what was not synced, and with random parts of it.
  void after_power_losses(const Machine& machine, const std::function<void(const Machine&)>& check) {
    Machine bare(machine);
    bare.files.lose_power();
    check(bare);
    for (int i = 0; i < 3 * stress_factor(); ++i) {
      Machine torn(machine);
      torn.files.lose_power(random);
      check(torn);
    }
  }

  Trial trial{GetParam()};
  std::mt19937 random{1};
};

TEST_P(Crash, LeavesASoundStoreInWhichTheOperationCanBeRepeated) {
  at_each_step([&](const Machine& killed) {
    trial.check_recovers(killed);
    after_power_losses(killed, [&](const Machine& rebooted) { trial.check_recovers(rebooted); });
  });
}

TEST_P(Crash, LosesNothingThatWasAcknowledged) {
  Machine machine(trial.start());
  GetParam().run(machine);
  EXPECT_NO_THROW(after_power_losses(machine, [&](const Machine& rebooted) { trial.check_done(rebooted); }));
}

// The second process sees what the first one wrote and never synced.
TEST_P(Crash, LosesNothingThatWasAcknowledgedAfterAKill) {
  at_each_step([&](Machine machine) {
    trial.run_again(machine);
    after_power_losses(machine, [&](const Machine& rebooted) {
      GetParam().is_durable_when_repeated ? trial.check_done(rebooted) : trial.check_sound(rebooted);
    });
  });
}

TEST_P(Crash, BringsBackNoNameOfWhatWasCollectedAfterAKill) {
  const std::set<std::string> known = Machine(trial.start()).damaged_paths();
  at_each_step([&](Machine machine) {
    collect_garbage(machine.store(), {.max_size = 0, .size_spares_tags = true});
    machine.files.lose_power();
    for (const std::string& path : machine.damaged_paths()) {
      if (!known.contains(path)) throw std::logic_error(path + " is damaged");
    }
  });
}

TEST(IndexCrash, LeavesAWholeDatabaseOrNone) {
  Machine machine(1);
  machine.build({{0}});
  const std::string index = machine.store().index_folder();
  const std::vector<std::string> names = {"000008.sst", "CURRENT", "MANIFEST-000012"};
  machine.files.make_folder(index);
  for (const std::string& name : names) write_file(machine.files, index + "/" + name, "a part");
  machine.files.sync_everything();
  std::mt19937 random(1);
  machine.files.before_call = [&](const MemoryFileSystem::Call& call) {
    for (int i = 0; i < 8; ++i) {
      Machine rebooted(machine);
      rebooted.files.lose_power(random);
      EXPECT_TRUE(!has_index(rebooted.store()) || rebooted.files.list(index) == names) << call.path;
    }
    return 0;
  };
  EXPECT_TRUE(collect_garbage(machine.store(), {.max_size = 0}).emptied_index);
}

INSTANTIATE_TEST_SUITE_P(, Crash, testing::ValuesIn(all_operations()), testing::PrintToStringParamName());

}  // namespace
}  // namespace preheat
