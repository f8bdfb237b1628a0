// When each stage of a pipeline does what.
#pragma once

#include <vector>

namespace preheat::parallel {

// Chunk c of stage s is part c*stages + s of the model.
struct PipelineShape {
  int stages = 1;
  int chunks = 1;
  int micro_batches = 1;

  int parts() const { return stages * chunks; }
  int stage_of(int part) const { return part % stages; }
};

struct Turn {
  int chunk = 0;
  int micro_batch = 0;
};

// The interleaved order of the forward passes, which is the same on every stage.
std::vector<Turn> forward_order(const PipelineShape& shape);

struct Event {
  int part = 0;
  int micro_batch = 0;
  bool is_transfer = false;  // of the part's results to the next part; otherwise it is the part's work
};

// Those of all the stages in one order, in which each follows what it needs. Stages that each take their own events
// in that order never deadlock, even where a send waits for its receive.
std::vector<Event> order_events(const PipelineShape& shape);

}  // namespace preheat::parallel
