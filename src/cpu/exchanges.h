#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "device/device.h"
#include "ranks/job.h"

namespace preheat {

// The collectives of one run on the CPU. Each stream is a queue whose first collective is under way, and they move
// along between the kernels, which wait only for what their events name.
class Exchanges {
 public:
  // `groups` go by the program's.
  Exchanges(const pb::Program& program, MpiJob& job, std::span<const Communicator* const> groups);

  // The call and the addresses of the plan's buffers last until finish(). If anything throws before that, the job
  // is abandoned, and this is not used again.
  void begin(const Call& call, std::span<void* const> addresses, std::chrono::steady_clock::time_point began);
  // Takes each launch in order. It returns true once one that is no collective may run.
  bool admit(const pb::Launch& launch);
  // Waits for all that was admitted.
  void finish();

 private:
  struct Stream {
    std::vector<const pb::Launch*> queue;
    size_t finished = 0;
    bool has_started = false;  // the next of the queue
    double started_at = 0;
    Pending pending;

    bool is_idle() const { return finished == queue.size(); }
  };

  bool has_its_events(const pb::Launch& launch) const;
  bool advance(Stream& stream);
  void advance();
  std::string describe_one_under_way() const;
  double now() const;

  const pb::Program& program_;
  MpiJob& job_;
  const std::span<const Communicator* const> groups_;
  std::vector<Stream> streams_;
  std::vector<bool> is_awaited_;  // of each event: a collective that has not finished records it
  std::vector<Transfer> transfers_;

  const Call* call_ = nullptr;
  std::span<void* const> addresses_;
  std::chrono::steady_clock::time_point began_;
};

}  // namespace preheat
