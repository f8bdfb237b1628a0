#include "plan/lifetimes.h"

#include <algorithm>
#include <utility>

namespace preheat {
namespace {

constexpr int kUnused = -1;

// For each launch and stream, the first launch on that stream that can start only after it has finished.
std::vector<std::vector<int>> find_first_followers(const pb::Plan& plan) {
  using Followers = std::vector<int>;
  const Followers nobody(plan.streams(), plan.launches_size());
  const auto include = [](Followers& followers, const Followers& more) {
    for (size_t s = 0; s < more.size(); ++s) followers[s] = std::min(followers[s], more[s]);
  };
  std::vector<Followers> of_launch(plan.launches_size());
  std::vector<Followers> of_stream(plan.streams(), nobody);
  std::vector<Followers> of_event(plan.events(), nobody);
  for (int i = plan.launches_size(); i-- > 0;) {
    const pb::Launch& launch = plan.launches(i);
    Followers& followers = of_stream[launch.stream()];
    if (launch.has_record_event()) {
      include(followers, of_event[launch.record_event()]);
      of_event[launch.record_event()] = nobody;
    }
    of_launch[i] = followers;
    followers[launch.stream()] = i;
    for (const uint32_t event : launch.wait_events()) include(of_event[event], followers);
  }
  return of_launch;
}

// What is used both inside a loop and outside it must last through every trip. Such a plan has one stream.
void extend_over_loops(const pb::Plan& plan, std::vector<Lifetime>& lifetimes) {
  struct Span {
    int first = 0;
    int end = 0;
    int outer = kUnused;
  };
  std::vector<Span> loops;
  std::vector<int> innermost;  // for each launch
  int open = kUnused;
  for (const pb::HostStep& step : plan.steps()) {
    const auto position = static_cast<int>(step.launches());
    innermost.resize(position, open);
    if (step.kind() == pb::HostStep::LOOP) {
      loops.push_back({position, position, open});
      open = static_cast<int>(loops.size()) - 1;
    } else if (step.kind() == pb::HostStep::REPEAT) {
      loops[open].end = position;
      open = loops[open].outer;
    }
  }
  if (loops.empty()) return;
  innermost.resize(plan.launches_size(), kUnused);
  for (Lifetime& lifetime : lifetimes) {
    const int first = lifetime.written;
    const int last = lifetime.last_used;
    for (int i = innermost[first]; i != kUnused && loops[i].end <= last; i = loops[i].outer)
      lifetime.written = loops[i].first;
    for (int i = innermost[last]; i != kUnused && loops[i].first > first; i = loops[i].outer)
      lifetime.last_used = loops[i].end - 1;
    lifetime.free_from = {lifetime.last_used + 1};
  }
  std::ranges::stable_sort(lifetimes, {}, &Lifetime::written);
}

}  // namespace

std::vector<Lifetime> find_lifetimes(const pb::Program& program) {
  const pb::Plan& plan = program.plan();
  const std::vector<std::vector<int>> followers = find_first_followers(plan);
  std::vector<Lifetime> lifetimes;
  std::vector<int> lifetime_of(plan.buffers_size(), kUnused);
  for (int i = 0; i < plan.launches_size(); ++i) {
    const pb::Launch& launch = plan.launches(i);
    for (const uint32_t index : launch.buffers()) {
      const pb::Buffer& buffer = plan.buffers(static_cast<int>(index));
      if (buffer.kind() != pb::Buffer::ARENA || buffer.max_bytes() == 0) continue;
      if (lifetime_of[index] == kUnused) {
        lifetime_of[index] = static_cast<int>(lifetimes.size());
        lifetimes.push_back({.buffer = static_cast<int>(index),
                             .bytes = buffer.max_bytes(),
                             .stream = static_cast<int>(launch.stream()),
                             .written = i,
                             .free_from = followers[i]});
      }
      Lifetime& lifetime = lifetimes[lifetime_of[index]];
      lifetime.last_used = i;
      for (size_t s = 0; s < plan.streams(); ++s) {
        lifetime.free_from[s] = std::max(lifetime.free_from[s], followers[i][s]);
      }
    }
  }
  extend_over_loops(plan, lifetimes);
  return lifetimes;
}

// A run's members may be written on several streams, so it starts at a launch that all those writes come after. Nothing
// is free before the first launch, so that one always serves.
void join_lifetimes(const pb::Plan& plan, const std::vector<std::vector<uint32_t>>& runs,
                    std::vector<Lifetime>& lifetimes) {
  if (runs.empty()) return;
  const std::vector<std::vector<int>> followers = find_first_followers(plan);
  std::vector<Lifetime*> of_buffer(plan.buffers_size());
  for (Lifetime& lifetime : lifetimes) of_buffer[lifetime.buffer] = &lifetime;
  for (const std::vector<uint32_t>& run : runs) {
    Lifetime joined = *of_buffer[run[0]];
    std::vector<int> first_writes(plan.streams(), plan.launches_size());
    joined.bytes = 0;
    for (const uint32_t buffer : run) {
      Lifetime& member = *of_buffer[buffer];
      joined.bytes += std::exchange(member.bytes, 0);
      joined.written = std::min(joined.written, member.written);
      joined.last_used = std::max(joined.last_used, member.last_used);
      first_writes[member.stream] = std::min(first_writes[member.stream], member.written);
      std::ranges::transform(joined.free_from, member.free_from, joined.free_from.begin(), std::ranges::max);
    }
    const auto comes_first = [&](int launch) {
      return std::ranges::equal(first_writes, followers[launch],
                                [&](int write, int follower) { return write == launch || write >= follower; });
    };
    while (joined.written > 0 && !comes_first(joined.written)) --joined.written;
    joined.stream = static_cast<int>(plan.launches(joined.written).stream());
    *of_buffer[run[0]] = std::move(joined);
  }
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.bytes == 0; });
  std::ranges::stable_sort(lifetimes, {}, &Lifetime::written);
}

uint64_t peak_bytes(const std::vector<Lifetime>& lifetimes) {
  std::vector<std::pair<int, int64_t>> changes;
  for (const Lifetime& lifetime : lifetimes) {
    changes.emplace_back(lifetime.written, lifetime.bytes);
    changes.emplace_back(lifetime.last_used + 1, -static_cast<int64_t>(lifetime.bytes));
  }
  std::ranges::sort(changes);  // at one time, releases come first
  int64_t live = 0;
  int64_t peak = 0;
  for (const auto& [time, change] : changes) peak = std::max(peak, live += change);
  return peak;
}

}  // namespace preheat
