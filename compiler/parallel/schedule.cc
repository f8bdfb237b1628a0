#include "parallel/schedule.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"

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

std::vector<Turn> turns_of(const PipelineShape& shape, int stage) {
  std::vector<Turn> forwards = forward_order(shape);
  if (!shape.schedule) return forwards;
  const auto count = static_cast<int>(forwards.size());
  // Twice the later stages leaves a turn's time for each transfer.
  const int later_stages = (shape.stages - 1 - stage) * (shape.schedule == Schedule::one_for_one ? 2 : 1);
  const int first_round = shape.stages + shape.micro_batches % shape.stages;
  const int lead =
      shape.schedule == Schedule::gpipe ? count : std::min(first_round * (shape.chunks - 1) + later_stages, count);
  std::vector<Turn> turns;
  for (int i = 0; i < count + lead; ++i) {
    if (i < count) turns.push_back(forwards[i]);
    if (i >= lead) turns.push_back({shape.chunks - 1 - forwards[i - lead].chunk, forwards[i - lead].micro_batch, true});
  }
  return turns;
}

// A forward pass takes one tick and a backward pass two. After a tick the even stages send, and then the odd ones, so
// no send waits in a chain.
std::vector<Event> order_events(const PipelineShape& shape) {
  struct Progress {
    int done = 0;
    int at = 0;
  };
  std::vector<std::vector<Turn>> turns;
  for (int stage = 0; stage < shape.stages; ++stage) turns.push_back(turns_of(shape, stage));
  std::vector<Progress> stages(shape.stages);
  std::vector<Progress> micro_batches(shape.micro_batches);
  std::vector<std::pair<std::tuple<int, int, int>, Event>> timed;
  const auto take_turn = [&](int stage) {
    if (stages[stage].done == std::ssize(turns[stage])) return false;
    const auto [chunk, micro, is_backward] = turns[stage][stages[stage].done];
    const int part = chunk * shape.stages + stage;
    const int pass = is_backward ? shape.backward_pass_of(part) : part;
    if (micro_batches[micro].done != pass) return false;
    const int start = std::max(stages[stage].at, micro_batches[micro].at);
    const int end = start + (is_backward ? 2 : 1);
    stages[stage] = {stages[stage].done + 1, end};
    micro_batches[micro] = {pass + 1, end};
    timed.push_back({{start, 2, stage}, {pass, micro, false}});
    if (pass + 1 < shape.passes() && shape.stage_of(pass + 1) != stage)
      timed.push_back({{end, stage % 2, stage}, {pass, micro, true}});
    return true;
  };
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (int stage = 0; stage < shape.stages; ++stage) has_moved = take_turn(stage) || has_moved;
  }
  if (std::ranges::any_of(micro_batches, [&](const Progress& one) { return one.done < shape.passes(); }))
    fail_internal("a pipeline's schedule cannot finish");
  std::ranges::sort(timed, {}, [](const auto& one) { return one.first; });
  std::vector<Event> events;
  for (const auto& [time, event] : timed) events.push_back(event);
  return events;
}

}  // namespace preheat::parallel
