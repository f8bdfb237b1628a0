// The command line's side of libpreheat_build.so.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "build/api.h"

namespace preheat::cli {

const BuildLibrary& open_build_library();

// Once a build has taken a second, keeps a line of progress on standard error, if that is a terminal. It also makes
// an interrupt wait until the build has cleaned up.
class TerminalObserver final : public BuildObserver {
 public:
  TerminalObserver();
  ~TerminalObserver() override;

  void progress(std::string_view stage, uint64_t done, uint64_t total) override;
  void warn(const std::string& message) override;
  void set_writing(bool writing) override;

 private:
  void draw_until(const std::stop_token& stop);
  void erase_line();

  std::mutex mutex_;
  std::string status_;
  bool is_drawn_ = false;
  std::jthread drawer_;
};

}  // namespace preheat::cli
