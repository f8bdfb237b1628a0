#include "base/error.h"
#include "cuda/gpu_groups.h"
#include "cuda/launcher.h"

namespace preheat {
namespace {

// A launch blocks while the driver's queue is full, and behind a collective that would be a wait with no deadline.
constexpr size_t kMostQueuedLaunches = 256;

// The plan's stream 0 is the caller's. The others fork from it and join it again.
class StreamLauncher : public Launcher {
 public:
  StreamLauncher(const GpuContext& context, const pb::Plan& plan, std::vector<KernelCall> calls, CUstream stream,
                 GpuGroups* groups)
      : driver_(context.driver()),
        calls_(std::move(calls)),
        main_(stream),
        groups_(groups),
        forked_(context.make_event()) {
    for (uint32_t i = 1; i < plan.streams(); ++i) sides_.push_back({context.make_stream(), context.make_event()});
    for (uint32_t i = 0; i < plan.events(); ++i) events_.push_back(context.make_event());
  }

  void bind(std::span<const int64_t> values) override {
    if (groups_ != nullptr) values_.assign(values.begin(), values.end());
    for (KernelCall& call : calls_) {
      call.bind(values);
      call.require_grid_limits();
    }
  }

  void launch(Stopwatch* stopwatch) override {
    if (!sides_.empty()) record(forked_, main_);
    for (const Side& side : sides_) wait(side.stream.get(), forked_);
    try {
      for (size_t i = 0; i < calls_.size(); ++i) {
        issue(calls_[i], stopwatch);
        if (groups_ != nullptr && (i + 1) % kMostQueuedLaunches == 0) join_and_wait_for_collectives();
      }
    } catch (const Error&) {
      join();  // so that waiting for the caller's stream waits for what was issued
      throw;
    }
    join_and_wait_for_collectives();
  }

 private:
  struct Side {
    Owned<CUstream> stream;
    Owned<CUevent> finished;
  };

  void issue(KernelCall& call, Stopwatch* stopwatch) {
    const pb::Launch& launch = call.launch();
    const CUstream stream = launch.stream() == 0 ? main_ : sides_[launch.stream() - 1].stream.get();
    for (const uint32_t event : launch.wait_events()) wait(stream, events_[event]);
    if (!call.is_empty()) {
      if (stopwatch != nullptr) stopwatch->start(launch, stream);
      start(call, stream);
      if (stopwatch != nullptr) stopwatch->stop(stream);
    }
    if (launch.has_record_event()) record(events_[launch.record_event()], stream);
  }

  void start(KernelCall& call, CUstream stream) {
    if (call.is_collective()) return groups_->issue(call.launch(), values_, call.addresses(), stream);
    if (call.is_library_call()) return call.call_library(stream);
    const CUDA_KERNEL_NODE_PARAMS p = call.parameters();
    driver_.check(driver_.cuLaunchKernel(p.func, p.gridDimX, p.gridDimY, p.gridDimZ, p.blockDimX, p.blockDimY,
                                         p.blockDimZ, p.sharedMemBytes, stream, p.kernelParams, nullptr),
                  "launch a kernel");
  }

  void join() {
    for (const Side& side : sides_) {
      record(side.finished, side.stream.get());
      wait(main_, side.finished);
    }
  }

  // So that no later wait for the stream depends on another rank.
  void join_and_wait_for_collectives() {
    join();
    if (groups_ != nullptr) groups_->wait_for(main_, values_);
  }

  void record(const Owned<CUevent>& event, CUstream stream) {
    driver_.check(driver_.cuEventRecord(event.get(), stream), "record an event");
  }

  void wait(CUstream stream, const Owned<CUevent>& event) {
    driver_.check(driver_.cuStreamWaitEvent(stream, event.get(), 0), "wait for an event");
  }

  const Driver& driver_;
  std::vector<KernelCall> calls_;
  const CUstream main_;
  GpuGroups* const groups_;
  std::vector<int64_t> values_;  // where there are groups
  const Owned<CUevent> forked_;
  std::vector<Side> sides_;
  std::vector<Owned<CUevent>> events_;
};

}  // namespace

std::unique_ptr<Launcher> make_stream_launcher(const GpuContext& context, const pb::Plan& plan,
                                               std::vector<KernelCall> calls, CUstream stream, GpuGroups* groups) {
  return std::make_unique<StreamLauncher>(context, plan, std::move(calls), stream, groups);
}

}  // namespace preheat
