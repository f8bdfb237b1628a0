// When each stage of a pipeline does what.
#pragma once

#include <optional>
#include <vector>

namespace preheat::parallel {

// When a training step's backward passes come: after all the forward ones, or in turn with them.
enum class Schedule { gpipe, one_for_one, one_for_one_low_memory };

// Chunk c of stage s is part c*stages + s of the model. A micro-batch makes one pass through each part, and in a
// training step as many more on its way back.
struct PipelineShape {
  int stages = 1;
  int chunks = 1;
  int micro_batches = 1;
  std::optional<Schedule> schedule;  // of a training step, which has no fewer micro-batches than stages

  int parts() const { return stages * chunks; }
  bool is_divided() const { return parts() > 1 || micro_batches > 1; }
  int passes() const { return schedule ? 2 * parts() : parts(); }
  int backward_pass_of(int part) const { return 2 * parts() - 1 - part; }
  int part_of(int pass) const { return pass < parts() ? pass : backward_pass_of(pass); }
  int stage_of(int pass) const { return part_of(pass) % stages; }
};

struct Turn {
  int chunk = 0;
  int micro_batch = 0;
  bool is_backward = false;
};

// The interleaved order of the forward passes, which is the same on every stage.
std::vector<Turn> forward_order(const PipelineShape& shape);
// With the backward passes, if there are any.
std::vector<Turn> turns_of(const PipelineShape& shape, int stage);

struct Event {
  int pass = 0;
  int micro_batch = 0;
  bool is_transfer = false;  // of the pass's results to the next pass; otherwise it is the pass's work
};

// Those of all the stages in one order, in which each follows what it needs. Stages that each take their own events
// in that order never deadlock, even where a send waits for its receive.
std::vector<Event> order_events(const PipelineShape& shape);

}  // namespace preheat::parallel
