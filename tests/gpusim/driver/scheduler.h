// Work on a device waits here until the host needs its result, and then runs in a random legal order.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "machine/grid.h"

namespace gpusim {

// A set of task numbers: the tasks that are certain to have finished at some point of a stream or of the host.
class Past {
 public:
  void add(uint64_t task);
  void merge(const Past& other);
  bool contains(uint64_t task) const { return word(task / 64) >> task % 64 & 1; }
  bool includes(const Past& other) const;
  uint64_t floor() const { return first_word_ * 64; }  // every task below it is in the set

 private:
  uint64_t word(uint64_t index) const;
  uint64_t end_word() const { return first_word_ + words_.size(); }
  void drop_full_words();

  uint64_t first_word_ = 0;
  std::vector<uint64_t> words_;
};

class Scheduler {
 public:
  // Gives nothing if it cannot end yet, and is then run again later.
  using Work = std::function<std::optional<Footprint>()>;

  Scheduler(const DeviceMemory& memory, Random& random) : memory_(memory), random_(random) {}

  // The task follows `order`, and everything that the host has waited for. It is added to `order`.
  void submit(std::string name, Past& order, Work work);

  // These run tasks, and throw a task's fault, or a race: two tasks that nothing orders touched the same byte, and one
  // of them wrote it. That is found whichever of the two ran first.
  void wait(const Past& tasks);
  void wait_for_all() { wait(submitted_); }
  bool poll(const Past& tasks);  // gets on a little, so that polling ends

 private:
  struct Task {
    uint64_t number;
    std::string name;
    Past past;
    Work work;
    Footprint footprint;
  };

  void run_one();
  void check_race(const Task& earlier, const Task& later) const;

  const DeviceMemory& memory_;
  Random& random_;
  uint64_t next_number_ = 0;
  Past submitted_, finished_, known_to_host_;
  std::vector<Task> pending_;
  std::vector<Task> history_;  // finished, but a task that has not run yet may not be ordered after it
};

}  // namespace gpusim
