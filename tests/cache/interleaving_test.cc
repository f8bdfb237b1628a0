// One process's whole operation, at each call of another's.
#include <gtest/gtest.h>

#include "base/error.h"
#include "cache/package.h"
#include "cache/tags.h"
#include "manage/gc.h"
#include "operations.h"

namespace preheat {
namespace {

using Action = std::function<void(Machine&)>;

struct Meeting {
  std::string call;  // the host's, before which the guest ran; empty if the host ended first
  std::optional<Error> host_error;
  std::optional<Error> guest_error;
};

std::optional<Error> error_of(const Action& action, Machine& machine) {
  try {
    action(machine);
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

// A guest that would have to wait for a lock starts again at the host's next call.
Meeting meet(Machine& machine, const Action& host, const Action& guest, int first_call) {
  struct WouldWait : std::exception {};
  Meeting meeting;
  bool guest_is_done = false;
  const auto try_guest = [&] {
    machine.files.before_call = [&](const MemoryFileSystem::Call& call) {
      const bool waits = call.action == "try_lock" && call.path.find("/locks/") != std::string::npos;
      if (waits && machine.files.is_locked(call.path)) throw WouldWait();
      return 0;
    };
    try {
      meeting.guest_error = error_of(guest, machine);
      guest_is_done = true;
    } catch (const WouldWait&) {
      // Its turn comes.
    }
    machine.files.before_call = nullptr;
  };
  int calls = 0;
  machine.files.before_call = [&](const MemoryFileSystem::Call& call) {
    if (calls == first_call) meeting.call = fmt::format("{} {}", call.action, call.path);
    const bool may_go_on = calls == first_call || !machine.files.is_locked(kStoreFolder + "/v1/locks/changes");
    if (calls++ >= first_call && !guest_is_done && may_go_on) try_guest();
    return 0;
  };
  meeting.host_error = error_of(host, machine);
  if (!guest_is_done) try_guest();
  machine.files.before_call = nullptr;
  return meeting;
}

void collect_all(Machine& machine) { collect_garbage(machine.store(), {.max_size = 0}); }
void collect_untagged(Machine& machine) { collect_garbage(machine.store(), {.max_size = 0, .size_spares_tags = true}); }

// The parameter says whether locks work.
class Interleaving : public testing::TestWithParam<bool> {
 protected:
  Interleaving() { start.files.has_locks = GetParam(); }

  void at_each_call(const Action& host, const Action& guest,
                    const std::function<void(Machine&, const Meeting&)>& check) {
    for (int call = 0; !HasFailure(); ++call) {
      Machine machine(start);
      const Meeting meeting = meet(machine, host, guest, call);
      SCOPED_TRACE(fmt::format("before call {}, {}", call, meeting.call));
      check(machine, meeting);
      if (meeting.call.empty()) return RecordProperty("meetings", meetings += call);
    }
  }

  // A collector may give way only where no lock makes it wait.
  static void expect_collected_or_gave_way(const std::optional<Error>& error) {
    if (!error) return;
    EXPECT_FALSE(GetParam()) << error->what();
    EXPECT_NE(std::string(error->what()).find("try again"), std::string::npos) << error->what();
  }

  Machine start{3};
  int meetings = 0;
};

#define EXPECT_NO_ERROR(error) EXPECT_FALSE(error) << (error)->what()

TEST_P(Interleaving, ALoadThatGcOvertakesHitsOrSaysEvicted) {
  const std::string manifest = start.build({{1, false}, {1, true}}, {.tag = "live"});
  for (const std::string& reference : {std::string("live"), model_path(1), manifest}) {
    int misses = 0;
    const auto load = [&](Machine& machine) {
      try {
        EXPECT_EQ(machine.run(reference, query_for({1, true})), (Sample{1, true}));
      } catch (const Miss& miss) {
        ++misses;
        EXPECT_EQ(miss.reason().cause, MissCause::evicted) << miss.what();
      }
    };
    at_each_call(load, collect_all, [](Machine&, const Meeting& meeting) {
      EXPECT_NO_ERROR(meeting.host_error);
      EXPECT_NO_ERROR(meeting.guest_error);
    });
    EXPECT_GT(misses, 0);
  }
}

TEST_P(Interleaving, ALoadByATagThatMovesGetsTheOldValueOrTheNewAndStaysOnTheGpu) {
  start.build({{0, false}, {0, true}}, {.tag = "live"});
  start.build({{1, false}, {1, true}}, {.tag = "next"});
  // With the pin, the collection leaves half of the old value.
  for (const bool is_half_pinned : {false, true}) {
    if (is_half_pinned) start.build({{0, false}}, {.pin = true});
    std::set<Sample> loaded;
    const auto load = [&](Machine& machine) { loaded.insert(machine.load("live", {.probe_gpu = [] { return 90; }})); };
    const auto move = [](Machine& machine) {
      publish_set(machine.store(), machine.select("next"), {.tag = "live"});
      collect_untagged(machine);
    };
    at_each_call(load, move, [](Machine&, const Meeting& meeting) {
      EXPECT_NO_ERROR(meeting.host_error);
      EXPECT_NO_ERROR(meeting.guest_error);
    });
    EXPECT_EQ(loaded, (std::set<Sample>{{0, true}, {1, true}}));
  }
}

const View kBuilt = {{"model 1 cpu", "hits"},
                     {"model 1 gpu", "hits"},
                     {"tag live", "1 cpu, 1 gpu"},
                     {"variant 1 cpu", "stored"},
                     {"variant 1 gpu", "stored"}};
void build_both(Machine& machine) { machine.build({{1, false}, {1, true}}, {.tag = "live"}); }

TEST_P(Interleaving, ABuildPutsBackWhatGcTakesFromUnderIt) {
  start.build({{1, false}});
  at_each_call(build_both, collect_untagged, [](Machine& machine, const Meeting& meeting) {
    EXPECT_NO_ERROR(meeting.host_error);
    expect_collected_or_gave_way(meeting.guest_error);
    machine.files.lose_power();
    EXPECT_EQ(view_of(machine), kBuilt);
    EXPECT_TRUE(machine.damaged_paths().empty());
  });
}

TEST_P(Interleaving, GcSparesWhatABuildPublishesBesideIt) {
  start.build({{1, false}, {1, true}});
  at_each_call(collect_untagged, build_both, [](Machine& machine, const Meeting& meeting) {
    EXPECT_NO_ERROR(meeting.guest_error);
    expect_collected_or_gave_way(meeting.host_error);
    // With no lock, the one removal that the collector had decided on goes ahead.
    const bool may_lose_a_file = !GetParam() && meeting.call.starts_with("remove");
    if (may_lose_a_file) build_both(machine);
    EXPECT_EQ(view_of(machine), kBuilt);
    EXPECT_TRUE(machine.damaged_paths().empty());
  });
}

TEST_P(Interleaving, TwoMovesOfOneTagLeaveOneWholeValue) {
  start.build({{0}}, {.tag = "live"});
  const auto move_to = [](int model) {
    return [model](Machine& machine) { machine.build({{model}}, {.tag = "live"}); };
  };
  at_each_call(move_to(1), move_to(2), [](Machine& machine, const Meeting& meeting) {
    EXPECT_NO_ERROR(meeting.host_error);
    EXPECT_NO_ERROR(meeting.guest_error);
    EXPECT_NE(machine.load("live", {}).model, 0);
    // With no lock, one of two moves at once may be missing from the history.
    EXPECT_GE(require_tag(machine.store(), "live").history_size(), GetParam() ? 3 : 2);
    EXPECT_TRUE(machine.damaged_paths().empty());
  });
}

TEST_P(Interleaving, TwoWritersOfOnePackageSweepNeitherEachOtherNorTheUsersFiles) {
  start.build({{0}});
  start.build({{1}});
  write_file(start.files, "/models/.preheat-notes.tmp", "the user's");
  const auto save = [](int model) {
    return [model](Machine& machine) {
      write_package("/models/release.heat", machine.select(model_path(model)), {}, machine.files);
    };
  };
  const size_t files_before = start.files.list("/models").size();
  at_each_call(save(0), save(1), [&](Machine& machine, const Meeting& meeting) {
    EXPECT_NO_ERROR(meeting.host_error);
    EXPECT_NO_ERROR(meeting.guest_error);
    EXPECT_FALSE(machine.load("/models/release.heat", {}).on_gpu);
    EXPECT_EQ(machine.files.list("/models").size(), files_before + 1);
  });
}

TEST_P(Interleaving, VerifyTakesNoChangeBesideItForDamage) {
  start.build({{0}}, {.tag = "live"});
  const auto verify = [](Machine& machine) { EXPECT_EQ(machine.damaged_paths(), std::set<std::string>()); };
  const auto replace = [](Machine& machine) {
    build_both(machine);
    collect_untagged(machine);
  };
  for (const Action& guest : std::vector<Action>{replace, collect_all}) {
    at_each_call(verify, guest, [](Machine&, const Meeting& meeting) {
      EXPECT_NO_ERROR(meeting.host_error);
      EXPECT_NO_ERROR(meeting.guest_error);
    });
  }
}

TEST(TwoGuests, VerifyTakesNothingForDamageThatIsCollectedAndBuiltAgainBesideIt) {
  const auto build = [](Machine& machine) { machine.build({{1}}, {.tag = "live", .pin = true}); };
  Machine start(2);
  build(start);
  const std::string digest = start.select("live")[0].digest;
  for (int gap = 1; gap <= 64; gap *= 2) {
    for (int first_call = 0, calls = 1; first_call < calls; ++first_call) {
      Machine machine(start);
      calls = 0;
      machine.files.before_call = [&](const MemoryFileSystem::Call&) {
        if (calls == first_call && unpin(machine.store(), digest)) collect_all(machine);
        if (calls++ == first_call + gap) build(machine);
        return 0;
      };
      ASSERT_EQ(machine.damaged_paths(), std::set<std::string>()) << "gc at call " << first_call << ", gap " << gap;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Interleaving, testing::Bool(),
                         [](const auto& info) { return info.param ? "with_locks" : "without_locks"; });

}  // namespace
}  // namespace preheat
