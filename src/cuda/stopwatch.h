#pragma once

#include <vector>

#include "cuda/gpu_context.h"
#include "device/device.h"

namespace preheat {

// Times the launches of one run with events, which keeps them a little further apart than they would be.
class Stopwatch {
 public:
  Stopwatch(const GpuContext& context, CUstream stream) : context_(context), origin_(record(stream)) {}

  void start(const pb::Launch& launch, CUstream stream) { laps_.push_back({&launch, record(stream)}); }
  void stop(CUstream stream) { laps_.back().end = record(stream); }

  // Once the run has finished.
  void read(std::vector<LaunchTime>& timeline) const {
    for (const Lap& lap : laps_) timeline.push_back({lap.launch, microseconds_to(lap.start), microseconds_to(lap.end)});
  }

 private:
  struct Lap {
    const pb::Launch* launch = nullptr;
    Owned<CUevent> start;
    Owned<CUevent> end;
  };

  Owned<CUevent> record(CUstream stream) const {
    Owned<CUevent> event = context_.make_event(CU_EVENT_DEFAULT);
    context_.driver().check(context_.driver().cuEventRecord(event.get(), stream), "record an event");
    return event;
  }

  double microseconds_to(const Owned<CUevent>& event) const {
    float milliseconds = 0;
    context_.driver().check(context_.driver().elapsed_time(&milliseconds, origin_.get(), event.get()), "time a kernel");
    return 1000.0 * milliseconds;
  }

  const GpuContext& context_;
  const Owned<CUevent> origin_;
  std::vector<Lap> laps_;
};

}  // namespace preheat
