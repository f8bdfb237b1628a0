// Fills the arena from the bottom, under a ceiling just below the best packing so far. Each attempt backtracks a little
// and then gives up, and the next prefers the buffers and times at which the last ones got stuck.
#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "plan/packing.h"

namespace preheat {
namespace {

// A step looks at one buffer or one section.
constexpr int64_t kMostSkylineSteps = 12'000'000;
constexpr int kMostBuffers = 2000;  // beyond this, the steps would hardly cover one attempt
constexpr int kDeadEndsPerAttempt = 150;
constexpr int kAttemptsPerBuffer = 2;
constexpr int kAttemptsPerRanking = 60;
constexpr uint64_t kWall = UINT64_MAX;

// A section is the time from one write to the next. A run of them is [begin, end).
struct Run {
  int begin = 0;
  int end = 0;

  bool holds(int section) const { return begin <= section && section < end; }
};

struct Item {
  Run life;
  uint64_t bytes = 0;
  std::optional<uint64_t> offset;
  double rank = 0;  // the highest is tried first
  double blame = 1;
  int dead_ends = 0;  // in this attempt
};

struct Section {
  int first_item = 0;
  uint64_t height = 0;    // everything below is taken or wasted
  uint64_t unplaced = 0;  // bytes that are alive here, and have no offset yet
  double blame = 1;
};

// A level run between higher neighbours, and its section with the least room to spare.
struct Valley {
  Run run;
  int tightest = 0;
};

class Skyline {
 public:
  explicit Skyline(const std::vector<Lifetime>& lifetimes) {
    std::vector<int> times;
    for (int i = 0; i < std::ssize(lifetimes); ++i) {
      if (!times.empty() && times.back() == lifetimes[i].written) continue;
      times.push_back(lifetimes[i].written);
      sections_.push_back({.first_item = i});
    }
    const auto section_at = [&](int time) {
      return static_cast<int>(std::ranges::lower_bound(times, time) - times.begin());
    };
    for (const Lifetime& lifetime : lifetimes) {
      const Run life = {section_at(lifetime.written), section_at(lifetime.free_from[0])};
      items_.push_back({.life = life, .bytes = lifetime.bytes});
    }
  }

  Packing improve(Packing best, uint64_t bound) {
    const int attempts = kAttemptsPerBuffer * static_cast<int>(items_.size());
    for (int attempt = 0; attempt < attempts && best.bytes > bound && steps_ < kMostSkylineSteps; ++attempt) {
      ceiling_ = best.bytes - 1 - (best.bytes - bound) / 8;
      begin_attempt(attempt);
      if (fill()) {
        best = packing();
      } else {
        for (Item& item : items_) item.blame *= 1 + 0.6 * chance() * item.dead_ends / kDeadEndsPerAttempt;
      }
    }
    return best;
  }

 private:
  double chance() { return static_cast<double>(random_() % 1024) / 1024; }

  void begin_attempt(int attempt) {
    dead_ends_ = 0;
    for (Section& section : sections_) section.height = section.unplaced = 0;
    for (Item& item : items_) {
      if (attempt % kAttemptsPerRanking == 0) item.blame = 1;
      // Long lives go first. How much size should count depends on the plan, so that takes turns.
      const auto bytes = static_cast<double>(item.bytes);
      const double weights[] = {1, std::sqrt(bytes), bytes};
      const int length = item.life.end - item.life.begin;
      item.rank = length * weights[attempt / kAttemptsPerRanking % 3] * item.blame * (1 + 2 * chance());
      item.offset.reset();
      item.dead_ends = 0;
      for (int s = item.life.begin; s < item.life.end; ++s) sections_[s].unplaced += item.bytes;
      steps_ += length;
    }
  }

  Packing packing() const {
    Packing packing;
    for (const Item& item : items_) {
      packing.offsets.push_back(item.offset.value_or(0));
      packing.bytes = std::max(packing.bytes, packing.offsets.back() + item.bytes);
    }
    return packing;
  }

  // Places every remaining item, or leaves all as it was. In each section, height + unplaced stays within the ceiling.
  bool fill() {
    std::vector<std::pair<Run, uint64_t>> wasted;  // with the height from before
    while (dead_ends_ < kDeadEndsPerAttempt && steps_ < kMostSkylineSteps) {
      const std::optional<Valley> valley = tightest_valley();
      if (!valley) return true;
      const uint64_t height = sections_[valley->tightest].height;
      const std::vector<Item*> fitting = unplaced_within(valley->run);
      for (Item* item : fitting) {
        if (!item->life.holds(valley->tightest) || dead_ends_ >= kDeadEndsPerAttempt) continue;
        place(*item, height);
        if (fill()) return true;
        take_back(*item);
      }
      const auto [gap, next_height] = gap_without_item(*valley, fitting);
      if (next_height > ceiling_ - sections_[valley->tightest].unplaced) {
        blame(valley->tightest);
        break;
      }
      wasted.emplace_back(gap, height);
      level(gap, next_height);
    }
    for (; !wasted.empty(); wasted.pop_back()) level(wasted.back().first, wasted.back().second);
    return false;
  }

  uint64_t floor_at(int s) const {
    return s < 0 || s >= std::ssize(sections_) || sections_[s].unplaced == 0 ? kWall : sections_[s].height;
  }

  // Gives nothing once all items are placed.
  std::optional<Valley> tightest_valley() {
    std::optional<Valley> best;
    double least_room = 0;
    for (int begin = 0, end = 1; begin < std::ssize(sections_); begin = end++) {
      const uint64_t height = floor_at(begin);
      if (height == kWall) continue;
      int tightest = begin;
      for (; floor_at(end) == height; ++end) {
        if (sections_[end].unplaced > sections_[tightest].unplaced) tightest = end;
      }
      if (floor_at(begin - 1) < height || floor_at(end) < height) continue;
      // The margin lets blame tell apart sections with no room at all.
      const uint64_t spare = ceiling_ - height - sections_[tightest].unplaced + ceiling_ / 50;
      const double room = static_cast<double>(spare) / sections_[tightest].blame;
      if (best && room >= least_room) continue;
      best = Valley{{begin, end}, tightest};
      least_room = room;
    }
    steps_ += std::ssize(sections_);
    return best;
  }

  // By rank.
  std::vector<Item*> unplaced_within(Run run) {
    std::vector<Item*> found;
    for (int i = sections_[run.begin].first_item; i < std::ssize(items_) && items_[i].life.begin < run.end; ++i) {
      if (!items_[i].offset && items_[i].life.end <= run.end) found.push_back(&items_[i]);
      ++steps_;
    }
    std::ranges::sort(found, std::greater(), [](const Item* item) { return std::pair(item->rank, item); });
    return found;
  }

  // If no item lies on the floor of the tightest section: the run that stays empty with it, and up to what height.
  std::pair<Run, uint64_t> gap_without_item(const Valley& valley, const std::vector<Item*>& fitting) const {
    Run gap = valley.run;
    uint64_t top = std::min(floor_at(gap.begin - 1), floor_at(gap.end));
    for (const Item* item : fitting) {
      if (item->life.holds(valley.tightest)) continue;
      top = std::min(top, sections_[valley.tightest].height + item->bytes);
      if (item->life.end <= valley.tightest) {
        gap.begin = std::max(gap.begin, item->life.end);
      } else {
        gap.end = std::min(gap.end, item->life.begin);
      }
    }
    return {gap, top};
  }

  void place(Item& item, uint64_t offset) {
    item.offset = offset;
    level(item.life, offset + item.bytes);
    for (int s = item.life.begin; s < item.life.end; ++s) sections_[s].unplaced -= item.bytes;
  }

  void take_back(Item& item) {
    level(item.life, sections_[item.life.begin].height - item.bytes);
    for (int s = item.life.begin; s < item.life.end; ++s) sections_[s].unplaced += item.bytes;
    item.offset.reset();
  }

  void level(Run run, uint64_t height) {
    for (int s = run.begin; s < run.end; ++s) sections_[s].height = height;
    steps_ += run.end - run.begin;
  }

  void blame(int section) {
    ++dead_ends_;
    ++sections_[section].blame;
    for (Item& item : items_) item.dead_ends += !item.offset && item.life.holds(section) ? 1 : 0;
    steps_ += std::ssize(items_);
  }

  std::vector<Item> items_;  // in the order in which they are written
  std::vector<Section> sections_;
  uint64_t ceiling_ = 0;
  int dead_ends_ = 0;
  int64_t steps_ = 0;
  std::mt19937_64 random_;  // the standard fixes its sequence
};

}  // namespace

Packing pack_by_skyline(const std::vector<Lifetime>& lifetimes, Packing known) {
  const uint64_t bound = peak_bytes(lifetimes);
  const bool worth_trying = known.bytes > bound + bound / 100 && std::ssize(lifetimes) <= kMostBuffers;
  if (!worth_trying || lifetimes.front().free_from.size() != 1) return known;
  return Skyline(lifetimes).improve(std::move(known), bound);
}

}  // namespace preheat
