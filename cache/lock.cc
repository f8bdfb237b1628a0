#include "cache/lock.h"

#include <condition_variable>
#include <mutex>

#include "cache/store_writer.h"

namespace preheat {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollInterval{10};
constexpr int kBeatsPerPatience = 10;
constexpr int kLongestWaitInPatiences = 90;

// Polls, because a blocking lock call has no time limit.
bool wait_for(File& file, const std::function<void()>& while_waiting, std::chrono::milliseconds patience) {
  int64_t last_beat = 0;
  Clock::time_point heard_at = Clock::now();
  const Clock::time_point deadline = heard_at + kLongestWaitInPatiences * patience;
  while (!file.try_lock()) {
    const int64_t beat = file.status().modified;
    if (beat != last_beat) heard_at = Clock::now();
    last_beat = beat;
    if (Clock::now() - heard_at > patience || Clock::now() > deadline) return false;
    if (while_waiting) while_waiting();
    std::this_thread::sleep_for(kPollInterval);
  }
  return true;
}

void beat_until(const std::stop_token& stop, FileSystem& files, const std::string& path,
                std::chrono::milliseconds interval) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never_notified;
  while (!never_notified.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
    try {
      files.set_modified(path, files.now());
    } catch (const FileError&) {
      // At worst a waiter repeats the work.
    }
  }
}

}  // namespace

StoreLock::StoreLock(const Store& store, const std::string& name, const std::function<void()>& while_waiting,
                     std::chrono::milliseconds patience) {
  const std::string path = store.root() + "/locks/" + name;
  const StoreWriter writer(store);
  try {
    std::unique_ptr<File> file = writer.create(path, FileSystem::Mode::keep);
    if (!wait_for(*file, while_waiting, patience)) return;
    file_ = std::move(file);
  } catch (const FileError&) {
    return;
  }
  heartbeat_ = std::jthread(beat_until, std::ref(store.files()), path, patience / kBeatsPerPatience);
}

}  // namespace preheat
