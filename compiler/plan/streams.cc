// Stream assignment: list scheduling, then the events that the schedule needs.
#include <algorithm>
#include <numeric>
#include <vector>

#include "plan/dependencies.h"
#include "plan/plan.h"
#include "serialize/format.h"
#include "serialize/ranks.h"
#include "serialize/timing.h"

namespace preheat {
namespace {

constexpr int kNone = -1;

struct Task {
  std::vector<int> producers;  // the launches that it must follow
  std::vector<int> consumers;
  uint64_t time = 0;
  uint64_t time_to_end = 0;  // along the longest path from its start
  int stream = kNone;
  uint64_t start = 0;

  uint64_t finish() const { return start + time; }
};

std::vector<Task> find_tasks(const pb::Program& program) {
  const pb::Plan& plan = program.plan();
  std::vector<Task> tasks(plan.launches_size());
  std::vector<std::vector<int>> dependencies = find_dependencies(program);
  for (int i = 0; i < plan.launches_size(); ++i) {
    const pb::Launch& launch = plan.launches(i);
    tasks[i].producers = std::move(dependencies[i]);
    for (const int producer : tasks[i].producers) tasks[producer].consumers.push_back(i);
    tasks[i].time = launch_time(launch);
  }
  for (size_t i = tasks.size(); i-- > 0;) {
    Task& task = tasks[i];
    for (const int next : task.consumers) task.time_to_end = std::max(task.time_to_end, tasks[next].time_to_end);
    task.time_to_end += task.time;
  }
  return tasks;
}

template <typename Key>
std::vector<int> order_by(const std::vector<Task>& tasks, Key key) {
  std::vector<int> order(tasks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return key(tasks[i]); });
  return order;
}

class Scheduler {
 public:
  Scheduler(std::vector<Task>& tasks, int streams) : tasks_(tasks), last_on_stream_(streams, kNone) {}

  // A producer is further from the end than its consumers, so the critical path first is also a valid order.
  void run() {
    for (const int i : order_by(tasks_, [](const Task& task) { return ~task.time_to_end; })) {
      if (tasks_[i].stream != kNone) continue;
      const int stream = best_stream(tasks_[i]);
      for (int link = i; link != kNone; link = next_in_chain(link)) {
        tasks_[link].start = start_on(tasks_[link], stream);
        tasks_[link].stream = stream;
        last_on_stream_[stream] = link;
      }
    }
  }

  // In the order that they have, around the tasks that have their streams already.
  void run_in_order() {
    for (int i = 0; i < std::ssize(tasks_); ++i) {
      Task& task = tasks_[i];
      if (task.stream != kNone) {
        for (const int producer : task.producers) task.start = std::max(task.start, tasks_[producer].finish());
        continue;
      }
      task.stream = best_stream(task);
      task.start = start_on(task, task.stream);
      last_on_stream_[task.stream] = i;
    }
  }

 private:
  int next_in_chain(int i) const {
    const std::vector<int>& consumers = tasks_[i].consumers;
    return consumers.size() == 1 && tasks_[consumers[0]].producers.size() == 1 ? consumers[0] : kNone;
  }

  uint64_t start_on(const Task& task, int stream) const {
    uint64_t start = last_on_stream_[stream] == kNone ? 0 : tasks_[last_on_stream_[stream]].finish();
    for (const int i : task.producers) {
      start = std::max(start, tasks_[i].finish() + (tasks_[i].stream == stream ? 0 : kEventTime));
    }
    return start;
  }

  // The earliest start; then a stream that holds a producer, which saves an event; then the lowest number.
  int best_stream(const Task& task) const {
    const auto rank = [&](int stream) {
      const auto is_here = [&](int i) { return tasks_[i].stream == stream; };
      return std::pair(start_on(task, stream), std::ranges::none_of(task.producers, is_here));
    };
    int best = 0;
    for (int stream = 1; stream < std::ssize(last_on_stream_); ++stream) {
      if (rank(stream) < rank(best)) best = stream;
    }
    return best;
  }

  std::vector<Task>& tasks_;
  std::vector<int> last_on_stream_;
};

void add_events(pb::Program& program) {
  std::vector<Task> tasks = find_tasks(program);
  pb::Plan& plan = *program.mutable_plan();
  // clocks[i][s] is the last launch of stream s that is known to have finished once launch i has.
  using Clock = std::vector<int>;
  std::vector<Clock> clocks;
  std::vector<Clock> stream_clocks(plan.streams(), Clock(plan.streams(), kNone));
  for (int i = 0; i < plan.launches_size(); ++i) {
    pb::Launch& launch = *plan.mutable_launches(i);
    Clock& clock = stream_clocks[launch.stream()];
    // Latest first: waiting for a later launch may imply an earlier one, and never the reverse.
    std::ranges::sort(tasks[i].producers, std::greater());
    for (const int index : tasks[i].producers) {
      pb::Launch& producer = *plan.mutable_launches(index);
      if (clock[producer.stream()] >= index) continue;
      if (!producer.has_record_event()) {
        producer.set_record_event(plan.events());
        plan.set_events(plan.events() + 1);
      }
      launch.add_wait_events(producer.record_event());
      for (size_t s = 0; s < clock.size(); ++s) clock[s] = std::max(clock[s], clocks[index][s]);
    }
    clock[launch.stream()] = i;
    clocks.push_back(clock);
  }
}

// A pipeline computes on one stream, or its micro-batches could share no memory.
void assign_with_groups(pb::Program& program, int most_streams) {
  pb::Plan& plan = *program.mutable_plan();
  const auto room = static_cast<int>(kMostStreams);
  const int for_groups = std::min(program.groups_size(), room - 1);
  std::vector<Task> tasks = find_tasks(program);
  for (int i = 0; i < plan.launches_size(); ++i) {
    if (collective_of(program, plan.launches(i)) != nullptr) tasks[i].stream = room;
    if (crosses_stages(program, plan.launches(i))) most_streams = 1;
  }
  Scheduler(tasks, std::clamp(most_streams, 1, room - for_groups)).run_in_order();
  int computing = 1;
  for (const Task& task : tasks) computing = std::max(computing, task.stream == room ? 0 : task.stream + 1);
  for (int i = 0; i < plan.launches_size(); ++i) {
    const pb::Collective* collective = collective_of(program, plan.launches(i));
    plan.mutable_launches(i)->set_stream(collective != nullptr ? computing + collective->group() % for_groups
                                                               : tasks[i].stream);
  }
  plan.set_streams(computing + for_groups);
  add_events(program);
}

}  // namespace

void use_one_stream(pb::Program& program) {
  pb::Plan& plan = *program.mutable_plan();
  plan.set_streams(1);
  plan.set_events(0);
  for (pb::Launch& launch : *plan.mutable_launches()) {
    launch.set_stream(0);
    launch.clear_wait_events();
    launch.clear_record_event();
  }
}

void assign_streams(pb::Program& program, int most_streams) {
  use_one_stream(program);
  if (!program.groups().empty()) return assign_with_groups(program, most_streams);
  if (most_streams <= 1) return;

  pb::Plan& plan = *program.mutable_plan();
  std::vector<Task> tasks = find_tasks(program);
  Scheduler(tasks, std::min<int>(most_streams, kMostStreams)).run();
  for (int i = 0; i < plan.launches_size(); ++i) {
    plan.mutable_launches(i)->set_stream(tasks[i].stream);
    plan.set_streams(std::max<uint32_t>(plan.streams(), tasks[i].stream + 1));
  }
  reorder(plan, order_by(tasks, [](const Task& task) { return task.start; }));
  add_events(program);
}

}  // namespace preheat
