#include "driver/scheduler.h"

#include <algorithm>
#include <thread>

#include "fault.h"

namespace gpusim {

uint64_t Past::word(uint64_t index) const {
  return index < first_word_ ? ~uint64_t{0} : index < end_word() ? words_[index - first_word_] : 0;
}

void Past::add(uint64_t task) {
  if (contains(task)) return;
  words_.resize(std::max(end_word(), task / 64 + 1) - first_word_);
  words_[task / 64 - first_word_] |= uint64_t{1} << task % 64;
  drop_full_words();
}

void Past::merge(const Past& other) {
  Past both;
  both.first_word_ = std::max(first_word_, other.first_word_);
  for (uint64_t i = both.first_word_; i < std::max(end_word(), other.end_word()); ++i) {
    both.words_.push_back(word(i) | other.word(i));
  }
  *this = std::move(both);
  drop_full_words();
}

bool Past::includes(const Past& other) const {
  for (uint64_t i = first_word_; i < other.end_word(); ++i) {
    if (other.word(i) & ~word(i)) return false;
  }
  return true;
}

void Past::drop_full_words() {
  const auto partial = std::ranges::find_if(words_, [](uint64_t bits) { return ~bits != 0; });
  first_word_ += partial - words_.begin();
  words_.erase(words_.begin(), partial);
}

void Scheduler::submit(std::string name, Past& order, Work work) {
  order.merge(known_to_host_);
  pending_.push_back({next_number_, std::move(name), order, std::move(work)});
  order.add(next_number_);
  submitted_.add(next_number_++);
}

void Scheduler::wait(const Past& tasks) {
  while (!finished_.includes(tasks)) run_one();
  known_to_host_.merge(tasks);
  uint64_t horizon = known_to_host_.floor();
  for (const Task& task : pending_) horizon = std::min(horizon, task.past.floor());
  std::erase_if(history_, [&](const Task& task) {
    return task.number < horizon || (pending_.empty() && known_to_host_.contains(task.number));
  });
}

bool Scheduler::poll(const Past& tasks) {
  if (finished_.includes(tasks)) {
    wait(tasks);
    return true;
  }
  run_one();
  return false;
}

void Scheduler::run_one() {
  std::vector<size_t> ready;
  for (size_t i = 0; i < pending_.size(); ++i) {
    if (finished_.includes(pending_[i].past)) ready.push_back(i);
  }
  const auto chosen = pending_.begin() + ready[random_.below(ready.size())];
  std::optional<Footprint> footprint = chosen->work();
  if (!footprint) return std::this_thread::sleep_for(std::chrono::microseconds(100));
  Task task = std::move(*chosen);
  pending_.erase(chosen);
  finished_.add(task.number);
  task.footprint = std::move(*footprint);
  task.work = nullptr;
  for (const Task& earlier : history_) {
    if (!task.past.contains(earlier.number)) check_race(earlier, task);
  }
  history_.push_back(std::move(task));
}

void Scheduler::check_race(const Task& earlier, const Task& later) const {
  const auto check = [&](const Task& writer, const Task& other, bool other_writes) {
    const auto both =
        first_overlap(writer.footprint.writes, other_writes ? other.footprint.writes : other.footprint.reads);
    if (!both) return;
    fail(CUDA_ERROR_LAUNCH_FAILED, "race: nothing orders {}, which writes, and {}, which {}, the same {} bytes at {}",
         writer.name, other.name, other_writes ? "writes" : "reads", both->end - both->begin,
         memory_.describe(both->begin));
  };
  check(earlier, later, true);
  check(earlier, later, false);
  check(later, earlier, false);
}

}  // namespace gpusim
