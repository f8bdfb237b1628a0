#include "plan/plan.h"

#include <algorithm>
#include <bitset>
#include <map>
#include <random>

#include "sketch.h"

namespace preheat {
namespace {

constexpr uint64_t kAlignment = 256;
constexpr int kMostLaunches = 30;

pb::Program planned(pb::Program program, int streams) {
  assign_streams(program, streams);
  plan_memory(program, kAlignment);
  verify_plan(program);
  return program;
}

pb::Program random_program(unsigned seed) {
  std::mt19937 random(seed);
  Sketch sketch;
  Sketch::Indices values = {sketch.input("x", {}, 4)};
  for (int i = 1 + static_cast<int>(random() % kMostLaunches); i > 0; --i) {
    Sketch::Indices reads(random() % 4);
    const size_t reach = random() % 3 == 0 ? values.size() : std::min<size_t>(values.size(), 4);
    for (uint32_t& read : reads) read = values[values.size() - 1 - random() % reach];
    Sketch::Indices writes(random() % 6 == 0 ? 2 : 1);
    for (uint32_t& write : writes) {
      const uint64_t bytes = random() % 8 == 0 ? 0 : 1 + random() % 5000;
      write = random() % 8 == 0 ? sketch.output("y", {}, bytes) : sketch.buffer(bytes);
      values.push_back(write);
    }
    sketch.launch("k" + std::to_string(i), reads, writes).set_flops(random() % 300'000'000);
  }
  return sketch.program;
}

// The slow and obvious model: every pair of launches and every pair of buffers.
class Oracle {
 public:
  explicit Oracle(const pb::Program& program) : plan_(program.plan()), users_(plan_.buffers_size()) {
    for (int i = 0; i < plan_.launches_size(); ++i) {
      const pb::Launch& launch = plan_.launches(i);
      for (const uint32_t buffer : launch.buffers()) users_[buffer].push_back(i);
      for (int j = 0; j < i; ++j) {
        const pb::Launch& earlier = plan_.launches(j);
        const bool waits =
            earlier.has_record_event() && std::ranges::count(launch.wait_events(), earlier.record_event());
        if (waits || earlier.stream() == launch.stream()) (before_[i] |= before_[j]).set(j);
      }
    }
  }

  bool is_live_somewhere(int b) const {
    return plan_.buffers(b).kind() == pb::Buffer::ARENA && plan_.buffers(b).max_bytes() > 0;
  }

  bool is_safe() const {
    for (int a = 0; a < plan_.buffers_size(); ++a) {
      for (const int user : users_[a]) {
        const bool needs_writer = plan_.buffers(a).kind() != pb::Buffer::INPUT && user != users_[a][0];
        if (needs_writer && !before_[user][users_[a][0]]) return false;
      }
      for (int b = 0; b < a; ++b) {
        if (is_live_somewhere(a) && is_live_somewhere(b) && overlap(a, b) && !ends_before(a, b) && !ends_before(b, a)) {
          return false;
        }
      }
    }
    return true;
  }

  uint64_t peak_bytes() const {
    std::vector<uint64_t> live(plan_.launches_size());
    for (int b = 0; b < plan_.buffers_size(); ++b) {
      if (!is_live_somewhere(b)) continue;
      for (int i = users_[b].front(); i <= users_[b].back(); ++i) live[i] += plan_.buffers(b).max_bytes();
    }
    return std::ranges::max(live);
  }

 private:
  bool ends_before(int a, int b) const {
    return std::ranges::all_of(users_[a], [&](int user) { return before_[users_[b][0]][user]; });
  }

  bool overlap(int a, int b) const {
    const pb::Buffer& x = plan_.buffers(a);
    const pb::Buffer& y = plan_.buffers(b);
    return x.offset() < y.offset() + y.max_bytes() && y.offset() < x.offset() + x.max_bytes();
  }

  const pb::Plan& plan_;
  std::vector<std::vector<int>> users_;  // the writer first
  std::bitset<kMostLaunches> before_[kMostLaunches];
};

testing::AssertionResult is_rejected(const pb::Program& program, const std::string& part = "kernel 'k") {
  return refuses(ErrorKind::corrupt, part, [&] { verify_plan(program); });
}

TEST(Plan, RandomPlansAreSafeAndRepeatable) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const int streams = 1 + static_cast<int>(seed % 5);
    const pb::Program program = planned(random_program(seed), streams);
    EXPECT_TRUE(Oracle(program).is_safe());
    EXPECT_LE(program.plan().streams(), streams);
    EXPECT_EQ(program.plan().arena_lower_bound_bytes(), Oracle(program).peak_bytes());
    EXPECT_GE(program.plan().arena_bytes(), program.plan().arena_lower_bound_bytes());
    EXPECT_EQ(program.SerializeAsString(), planned(random_program(seed), streams).SerializeAsString());
  }
}

TEST(Plan, EveryWaitIsNeededAndItsRemovalIsCaught) {
  int waits = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const pb::Program program = planned(random_program(seed), 4);
    for (int i = 0; i < program.plan().launches_size(); ++i) {
      for (int w = 0; w < program.plan().launches(i).wait_events_size(); ++w, ++waits) {
        pb::Program broken = program;
        auto& events = *broken.mutable_plan()->mutable_launches(i)->mutable_wait_events();
        events.erase(events.begin() + w);
        EXPECT_FALSE(Oracle(broken).is_safe()) << seed;
        EXPECT_TRUE(is_rejected(broken)) << seed;
      }
    }
  }
  EXPECT_GT(waits, 100);
}

TEST(Plan, TheVerifierAgreesWithTheOracleOnMovedBuffers) {
  std::mt19937 random(1);
  std::map<bool, int> verdicts;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const pb::Program program = planned(random_program(seed), 1 + static_cast<int>(seed % 4));
    for (int b = 0; b < program.plan().buffers_size(); ++b) {
      if (program.plan().buffers(b).kind() != pb::Buffer::ARENA) continue;
      pb::Program moved = program;
      const uint64_t room = program.plan().arena_bytes() - program.plan().buffers(b).max_bytes();
      moved.mutable_plan()->mutable_buffers(b)->set_offset(random() % (room / kAlignment + 1) * kAlignment);
      const bool safe = Oracle(moved).is_safe();
      ++verdicts[safe];
      EXPECT_NE(static_cast<bool>(is_rejected(moved)), safe) << "seed " << seed << ", buffer " << b;
    }
  }
  EXPECT_GT(verdicts[true], 100);
  EXPECT_GT(verdicts[false], 100);
}

// Blocks of four branches, each a chain of two, joined at the end.
pb::Program inception(int blocks) {
  Sketch sketch;
  uint32_t value = sketch.input("x", {}, 4);
  for (int block = 0; block < blocks; ++block) {
    Sketch::Indices ends;
    for (uint64_t branch = 1; branch <= 4; ++branch) {
      const uint32_t middle = sketch.buffer(1024 * branch);
      ends.push_back(sketch.buffer(1024));
      sketch.launch("first" + std::to_string(branch), {value}, {middle}).set_flops(branch * 100'000'000);
      sketch.launch("second" + std::to_string(branch), {middle}, {ends.back()});
    }
    value = block + 1 == blocks ? sketch.output("y", {}, 4096) : sketch.buffer(4096);
    sketch.launch("join", ends, {value});
  }
  return sketch.program;
}

TEST(Plan, BranchesGetTheirOwnStreamsAndChainsStayOnOne) {
  const pb::Program program = planned(inception(1), 8);
  std::map<std::string, uint32_t> streams;
  for (const pb::Launch& launch : program.plan().launches()) {
    streams[program.kernels(static_cast<int>(launch.kernel())).name()] = launch.stream();
  }
  EXPECT_EQ(program.plan().streams(), 4);
  EXPECT_EQ(program.plan().events(), 3);
  for (const std::string branch : {"1", "2", "3", "4"})
    EXPECT_EQ(streams["first" + branch], streams["second" + branch]);
  EXPECT_EQ(streams["first4"], 0) << "the critical path goes first";
  EXPECT_EQ(streams["join"], 0) << "and waits for no event of its own";
}

TEST(Plan, OneStreamKeepsTheOrderAndReachesTheLowerBound) {
  const pb::Program program = planned(inception(5), 1);
  for (int i = 0; i < program.plan().launches_size(); ++i) EXPECT_EQ(program.plan().launches(i).kernel(), i);
  EXPECT_EQ(program.plan().events(), 0);
  EXPECT_EQ(program.plan().arena_bytes(), program.plan().arena_lower_bound_bytes());
}

TEST(Plan, LargePlansStillReuseMemory) {
  EXPECT_LT(planned(inception(2300), 4).plan().arena_bytes(), 32 << 10);

  // Every buffer of one chain may be alive with every buffer of another: too many pairs to list.
  Sketch chains;
  const uint32_t x = chains.input("x", {}, 4);
  for (int chain = 0; chain < 4; ++chain) {
    for (uint32_t i = 0, value = x; i < 5000; ++i) {
      const uint32_t next = chains.buffer(1024);
      chains.launch("k", {value}, {next});
      value = next;
    }
  }
  const pb::Plan plan = planned(chains.program, 4).plan();
  EXPECT_EQ(plan.streams(), 4);
  EXPECT_EQ(plan.arena_bytes(), 4 * 2 * 1024);
}

TEST(Plan, AnEmptyPlanIsValidAndAVastOneIsRefused) {
  EXPECT_EQ(planned(Sketch().program, 4).plan().arena_bytes(), 0);
  Sketch vast;
  vast.launch("k", {}, {vast.buffer(UINT64_MAX - 5)});
  EXPECT_TRUE(refuses(ErrorKind::invalid, "--dim", [&] { planned(vast.program, 1); }));
}

TEST(Plan, TheVerifierNamesEachKindOfFault) {
  const pb::Program good = planned(inception(1), 4);
  const auto broken = [&](const auto& change) {
    pb::Program program = good;
    change(*program.mutable_plan());
    return program;
  };
  const int join = good.plan().launches_size() - 1;
  EXPECT_TRUE(is_rejected(broken([](pb::Plan& p) { p.set_arena_bytes(256); }), "past the arena"));
  EXPECT_TRUE(is_rejected(broken([](pb::Plan& p) { p.mutable_buffers(1)->set_offset(64); }), "not aligned"));
  EXPECT_TRUE(is_rejected(broken([](pb::Plan& p) { p.mutable_launches()->RemoveLast(); }), "writes output 'y'"));
  EXPECT_TRUE(is_rejected(broken([](pb::Plan& p) { p.mutable_launches(0)->add_wait_events(0); }), "before it is rec"));
  EXPECT_TRUE(is_rejected(broken([](pb::Plan& p) { p.mutable_launches(0)->set_buffers(1, 0); }), "is an input"));
  EXPECT_TRUE(is_rejected(broken([](pb::Plan& p) { p.mutable_launches(0)->set_buffers(0, 2); }), "no earlier launch"));
  EXPECT_TRUE(is_rejected(broken([&](pb::Plan& p) { p.mutable_launches(join)->set_buffers(4, 1); }), "both write"));
  EXPECT_TRUE(is_rejected(broken([&](pb::Plan& p) { p.mutable_launches(join)->clear_wait_events(); }),
                          "kernel 'join' (launch 8) reads buffer 2 and does not wait for kernel 'second1'"));
}

}  // namespace
}  // namespace preheat
