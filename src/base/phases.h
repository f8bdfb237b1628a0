#pragma once

#include <algorithm>
#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace preheat {

// A stopwatch that splits a load into named phases, which follow each other without gaps. For one thread.
class Phases {
 public:
  struct Phase {
    std::string name;
    double milliseconds = 0;
  };

  // Ends the phase that began at the last call, or at construction. Phases of one name add up.
  void end(std::string_view name) {
    const auto now = std::chrono::steady_clock::now();
    auto phase = std::ranges::find(phases_, name, &Phase::name);
    if (phase == phases_.end()) phase = phases_.insert(phase, {.name = std::string(name)});
    phase->milliseconds += std::chrono::duration<double, std::milli>(now - start_).count();
    start_ = now;
  }

  const std::vector<Phase>& all() const { return phases_; }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::vector<Phase> phases_;
};

}  // namespace preheat
