#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "cache/store.h"

namespace preheat {

inline constexpr const char* kChangesLock = "changes";  // for commits and collections
inline constexpr const char* kIndexLock = "index";

// A lock among the processes that share a store. It saves work and orders updates, but nothing that is read from the
// store depends on it, so a waiter goes on without it when the holder has stopped or the file system has no locks.
// A holder that dies releases it at once. Lock files are never removed.
class StoreLock {
 public:
  static constexpr std::chrono::milliseconds kPatience{10'000};

  // Waits for as long as the holder shows signs of life, but no longer than 90 times `patience`, since a holder can
  // live and be stuck. `while_waiting` is called often, and may throw to give up.
  StoreLock(const Store& store, const std::string& name, const std::function<void()>& while_waiting = {},
            std::chrono::milliseconds patience = kPatience);

  bool held() const { return file_ != nullptr; }

 private:
  std::unique_ptr<File> file_;
  std::jthread heartbeat_;
};

}  // namespace preheat
