// Plans of one stream that greedy orders pack badly. verify_plan(), which shares nothing with the packers, checks each.
#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <set>

#include "plan/plan.h"
#include "sketch.h"

namespace preheat {
namespace {

constexpr uint64_t kSlotAlignment = 256;

struct Interval {
  int begin = 0;
  int end = 0;
  uint64_t bytes = 0;
};

// At each time, one launch is the last to read what ends there, and the next writes what begins.
pb::Plan plan_of(const std::vector<Interval>& intervals) {
  Sketch sketch;
  std::map<int, std::pair<Sketch::Indices, Sketch::Indices>> events;
  for (const Interval& interval : intervals) {
    const uint32_t buffer = sketch.buffer(interval.bytes);
    events[interval.end].first.push_back(buffer);
    events[interval.begin].second.push_back(buffer);
  }
  for (const auto& [time, event] : events) {
    sketch.launch("read", event.first, {sketch.buffer(0)});
    if (!event.second.empty()) sketch.launch("write", {}, event.second);
  }
  assign_streams(sketch.program, 1);
  plan_memory(sketch.program, kSlotAlignment);
  verify_plan(sketch.program);
  return sketch.program.plan();
}

// Cuts a rectangle of time by bytes into pieces, so that a packing without waste exists.
std::vector<Interval> jigsaw(unsigned seed, size_t pieces) {
  std::mt19937 random(seed);
  std::vector<Interval> intervals = {{0, 1000, 16384 * kSlotAlignment}};
  while (intervals.size() < pieces) {
    Interval& first = intervals[random() % intervals.size()];
    Interval second = first;
    if (first.end - first.begin < 8 || first.bytes < 8 * kSlotAlignment) continue;
    if (random() % 2 == 0) {
      first.end = second.begin = first.begin + 1 + static_cast<int>(random() % (first.end - first.begin - 1));
    } else {
      first.bytes = (1 + random() % (first.bytes / kSlotAlignment - 1)) * kSlotAlignment;
      second.bytes -= first.bytes;
    }
    intervals.push_back(second);
  }
  std::ranges::shuffle(intervals, random);
  return intervals;
}

// Rows of `id,lower,upper,size` under a header.
std::vector<Interval> read_instance(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::string id;
  std::getline(file, id);
  std::vector<Interval> intervals;
  Interval row;
  for (char comma = 0; std::getline(file, id, ',') >> row.begin >> comma >> row.end >> comma >> row.bytes;) {
    intervals.push_back(row);
  }
  return intervals;
}

TEST(Packing, JigsawsComeCloseToTheirBound) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const pb::Plan plan = plan_of(jigsaw(seed, 10 + 5 * seed));
    EXPECT_LE(plan.arena_bytes(), plan.arena_lower_bound_bytes() * 102 / 100) << "seed " << seed;
  }
}

TEST(Packing, TheSearchIsRepeatable) {
  const std::vector<Interval> intervals = jigsaw(1, 300);
  EXPECT_EQ(plan_of(intervals).SerializeAsString(), plan_of(intervals).SerializeAsString());
}

TEST(Packing, MiniMallocsInstancesComeWithinATenthOfTheirCapacity) {
  constexpr double kCapacity = 1 << 20;
  const char* folder = std::getenv("PREHEAT_MEMORY_PLANS");
  if (folder == nullptr) GTEST_SKIP() << "set PREHEAT_MEMORY_PLANS to a folder of MiniMalloc's challenging instances";
  std::set<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".csv") paths.insert(entry.path());
  }
  ASSERT_FALSE(paths.empty());
  for (const std::filesystem::path& path : paths) {
    const std::vector<Interval> intervals = read_instance(path);
    ASSERT_FALSE(intervals.empty()) << path;
    const std::clock_t start = std::clock();
    const double ratio = static_cast<double>(plan_of(intervals).arena_bytes()) / kCapacity;
    std::printf("%s: %zu buffers in %.3f of the capacity, after %ld ms of CPU\n", path.filename().c_str(),
                intervals.size(), ratio, (std::clock() - start) * 1000 / CLOCKS_PER_SEC);
    EXPECT_LE(ratio, 1.1) << path;
  }
}

}  // namespace
}  // namespace preheat
