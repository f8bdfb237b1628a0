// Greedy packings in several orders, then a local search over the order of the best.
#include <algorithm>
#include <numeric>
#include <optional>
#include <random>
#include <span>

#include "plan/packing.h"

namespace preheat {
namespace {

// A step looks at one buffer from another. Budgets count steps, so that the result does not depend on the machine.
constexpr int64_t kMostSearchSteps = 6'000'000;
constexpr int64_t kMostConflicts = 1'000'000;
constexpr int64_t kMostTriesPerBuffer = 16;

using Order = std::vector<int>;
// For each buffer, those with which it may not share bytes.
using Conflicts = std::vector<std::vector<int>>;

// Gives nothing if there are too many to search.
std::optional<Conflicts> find_conflicts(const std::vector<Lifetime>& lifetimes) {
  std::vector<std::vector<int>> written_on(lifetimes.front().free_from.size());
  for (int i = 0; i < std::ssize(lifetimes); ++i) written_on[lifetimes[i].stream].push_back(i);

  Conflicts conflicts(lifetimes.size());
  int64_t count = 0;
  for (int i = 0; i < std::ssize(lifetimes); ++i) {
    for (size_t stream = 0; stream < written_on.size(); ++stream) {
      const std::vector<int>& others = written_on[stream];
      for (auto later = std::ranges::upper_bound(others, i);
           later != others.end() && lifetimes[*later].written < lifetimes[i].free_from[stream]; ++later) {
        if (++count > kMostConflicts) return std::nullopt;
        conflicts[i].push_back(*later);
        conflicts[*later].push_back(i);
      }
    }
  }
  return conflicts;
}

enum class Fit { lowest, tightest };

class Search {
 public:
  Search(const std::vector<Lifetime>& lifetimes, Conflicts conflicts, Packing known)
      : lifetimes_(lifetimes),
        conflicts_(std::move(conflicts)),
        goal_(peak_bytes(lifetimes)),
        best_(std::move(known)) {}

  Packing run() {
    const auto length = [](const Lifetime& l) { return static_cast<double>(l.last_used - l.written + 1); };
    try_order(order_by([](const Lifetime& l) { return -static_cast<double>(l.bytes); }));
    try_order(order_by([&](const Lifetime& l) { return -static_cast<double>(l.bytes) * length(l); }));
    try_order(order_by([&](const Lifetime& l) { return -length(l); }));
    try_order(order_by([](const Lifetime& l) { return l.written; }));
    improve();
    return best_;
  }

 private:
  bool done() const { return best_.bytes <= goal_ || steps_ >= kMostSearchSteps; }

  template <typename Key>
  Order order_by(Key key) const {
    Order order(lifetimes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int i) { return key(lifetimes_[i]); });
    return order;
  }

  void try_order(const Order& order) {
    for (const Fit fit : {Fit::lowest, Fit::tightest}) {
      if (!done()) keep_if_best(pack(order, fit));
    }
  }

  void keep_if_best(const Packing& packing) {
    if (packing.bytes < best_.bytes) best_ = packing;
  }

  // Moves buffers that end above the goal earlier in the order, where they get lower offsets.
  void improve() {
    std::mt19937_64 random;  // the standard fixes its sequence
    Order order = order_by([](const Lifetime& l) { return -static_cast<double>(l.bytes); });
    if (done()) return;
    Packing current = pack(order, Fit::lowest);
    for (int64_t tries = kMostTriesPerBuffer * std::ssize(order); tries > 0 && !done(); --tries) {
      Order next = order;
      for (size_t at = 1; at < next.size(); ++at) {
        if (end_of(current, next[at]) < current.bytes) continue;
        const auto moved = next.begin() + static_cast<ptrdiff_t>(at);
        std::rotate(next.begin() + static_cast<ptrdiff_t>(random() % at), moved, moved + 1);
      }
      Packing packing = pack(next, Fit::lowest);
      keep_if_best(packing);
      order = std::move(next);
      current = std::move(packing);
    }
  }

  uint64_t end_of(const Packing& packing, int i) const { return packing.offsets[i] + lifetimes_[i].bytes; }

  Packing pack(const Order& order, Fit fit) {
    constexpr uint64_t kUnplaced = UINT64_MAX;
    Packing packing = {.offsets = std::vector(order.size(), kUnplaced)};
    std::vector<Span> taken;
    for (const int i : order) {
      taken.clear();
      for (const int other : conflicts_[i]) {
        if (packing.offsets[other] != kUnplaced) taken.push_back({packing.offsets[other], end_of(packing, other)});
      }
      std::ranges::sort(taken, {}, &Span::begin);
      packing.offsets[i] = find_gap(taken, lifetimes_[i].bytes, fit);
      packing.bytes = std::max(packing.bytes, end_of(packing, i));
      steps_ += 1 + std::ssize(conflicts_[i]);
    }
    return packing;
  }

  struct Span {
    uint64_t begin;
    uint64_t end;
  };

  static uint64_t find_gap(std::span<const Span> taken, uint64_t bytes, Fit fit) {
    std::optional<Span> tightest;
    uint64_t floor = 0;
    for (const Span& span : taken) {
      if (span.begin >= floor + bytes) {
        if (fit == Fit::lowest) return floor;
        if (!tightest || span.begin - floor < tightest->end - tightest->begin) tightest = Span{floor, span.begin};
      }
      floor = std::max(floor, span.end);
    }
    return tightest ? tightest->begin : floor;
  }

  const std::vector<Lifetime>& lifetimes_;
  const Conflicts conflicts_;
  const uint64_t goal_;
  Packing best_;
  int64_t steps_ = 0;
};

}  // namespace

Packing pack_by_search(const std::vector<Lifetime>& lifetimes, Packing known) {
  if (known.bytes <= peak_bytes(lifetimes)) return known;
  std::optional<Conflicts> conflicts = find_conflicts(lifetimes);
  if (!conflicts) return known;
  return Search(lifetimes, std::move(*conflicts), std::move(known)).run();
}

}  // namespace preheat
