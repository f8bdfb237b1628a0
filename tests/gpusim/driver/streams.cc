// Streams and events. The simulator has no time worth reporting, so its clock only counts the records of events.
#include "driver/state.h"

using namespace gpusim;

namespace {

// Empty until it is first recorded, and so complete.
struct Event : Object {
  Past tasks;
  bool has_timing = false;
  int64_t tick = 0;
};

void query(const Past& tasks) {
  Context& context = current_context();
  bool done = false;
  context.guard_faults([&] { done = context.scheduler.poll(tasks); });
  if (!done) throw Fault{CUDA_ERROR_NOT_READY};
}

}  // namespace

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return entry([&] {
    if (flags & ~CU_STREAM_NON_BLOCKING) fail(CUDA_ERROR_INVALID_VALUE, "unknown flags");
    driver().create(handle, Stream{}, &current_context()).blocking = flags == CU_STREAM_DEFAULT;
  });
}

// Its work stays pending.
CUresult cuStreamDestroy(CUstream handle) {
  return entry([&] {
    if (const Stream& stream = get<Stream>(handle); stream.blocking) stream.context->default_order.merge(stream.order);
    driver().destroy(handle);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return entry([&] { current_context().wait(current_context().order_of(stream)); });
}

CUresult cuStreamQuery(CUstream stream) {
  return entry([&] { query(current_context().order_of(stream)); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return entry([&] {
    if (flags) fail(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    current_context().order_of(stream).merge(get<Event>(event).tasks);
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return entry([&] {
    if (flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) fail(CUDA_ERROR_INVALID_VALUE, "unknown flags");
    driver().create(handle, Event{}, &current_context()).has_timing = (flags & CU_EVENT_DISABLE_TIMING) == 0;
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return entry([&] {
    get<Event>(handle);
    driver().destroy(handle);
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return entry([&] {
    static int64_t ticks = 0;
    get<Event>(event).tasks = current_context().order_of(stream);
    get<Event>(event).tick = ++ticks;
  });
}

// The name without a version, which the header now hides, is the one that every driver has.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return entry([&] {
    for (const CUevent handle : {start, end}) {
      const Event& event = get<Event>(handle);
      if (!event.has_timing || event.tick == 0) fail(CUDA_ERROR_INVALID_HANDLE, "the event holds no time");
      query(event.tasks);
    }
    *milliseconds = static_cast<float>(get<Event>(end).tick - get<Event>(start).tick) / 1000;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return entry([&] { current_context().wait(get<Event>(event).tasks); });
}

CUresult cuEventQuery(CUevent event) {
  return entry([&] { query(get<Event>(event).tasks); });
}
