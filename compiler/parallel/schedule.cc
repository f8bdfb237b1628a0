#include "parallel/schedule.h"

#include <algorithm>
#include <tuple>

namespace preheat::parallel {

std::vector<Turn> forward_order(const PipelineShape& shape) {
  // Micro-batches go in rounds of one for each stage, and the first round takes those that are left over too.
  const int left_over = shape.micro_batches % shape.stages;
  std::vector<Turn> turns;
  for (int first = 0, end = shape.stages + left_over; first < shape.micro_batches; first = end, end += shape.stages) {
    for (int chunk = 0; chunk < shape.chunks; ++chunk) {
      for (int micro = first; micro < std::min(end, shape.micro_batches); ++micro) turns.push_back({chunk, micro});
    }
  }
  return turns;
}

std::vector<Event> order_events(const PipelineShape& shape) {
  // Each part takes one tick. After a tick the even stages send, and then the odd ones, so no send waits in a chain.
  std::vector<std::pair<std::tuple<int, int, int>, Event>> timed;
  std::vector<int> stage_free_at(shape.stages);
  std::vector<int> micro_ready_at(shape.micro_batches);
  for (const auto& [chunk, micro] : forward_order(shape)) {
    for (int stage = 0; stage < shape.stages; ++stage) {
      const int tick = std::max(stage_free_at[stage], micro_ready_at[micro]);
      stage_free_at[stage] = micro_ready_at[micro] = tick + 1;
      const int part = chunk * shape.stages + stage;
      timed.push_back({{tick, 0, stage}, {part, micro, false}});
      if (part + 1 < shape.parts()) timed.push_back({{tick, 1 + stage % 2, stage}, {part, micro, true}});
    }
  }
  std::ranges::sort(timed, {}, [](const auto& one) { return one.first; });
  std::vector<Event> events;
  for (const auto& [time, event] : timed) events.push_back(event);
  return events;
}

}  // namespace preheat::parallel
