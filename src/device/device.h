// What the loader asks of a device. src/cpu and src/cuda implement it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "preheat/preheat.h"
#include "program.pb.h"

namespace preheat {

// The loader's side of a plan's steps. Stretch i is the launches just before step i.
class Stepper {
 public:
  // Brings the Call's values and sizes up to date, and gives the stretch that comes next. `measured` is what a measure
  // has read. It throws to refuse the call.
  virtual int take_step(int step, int64_t measured) = 0;

 protected:
  ~Stepper() = default;
};

// When a launch ran, in microseconds from the start of its run.
struct LaunchTime {
  const pb::Launch* launch = nullptr;
  double start = 0;
  double end = 0;
};

// One run, already checked against the program's signature. Tensors are in the program's order, and none
// is larger than its slot in the Layout: a state, or an input that no kernel reads, is empty here.
struct Call {
  std::span<const int64_t> values;           // of Program.exprs
  std::span<const std::string_view> inputs;  // in host memory; they may be the last run's outputs
  std::span<const uint64_t> output_bytes;    // known once the last step is taken
  Stepper* stepper = nullptr;
  std::vector<LaunchTime>* timeline = nullptr;  // takes each launch that is not empty, unless a CUDA graph replays it
};

// Where a state's elements lie in its buffer, in row-major order: runs of equal length.
struct StateRuns {
  size_t state = 0;
  std::vector<uint64_t> offsets;
  uint64_t bytes = 0;
};

// The working memory of one run at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  // Returns once the outputs are in host memory.
  virtual void run(const Call& call) = 0;
  // Valid from the end of one run until the next.
  virtual const void* output(size_t index) const = 0;

  // The host's side is dense.
  virtual void write_state(const StateRuns& runs, const char* from) = 0;
  virtual void read_state(const StateRuns& runs, char* to) = 0;
};

// Code and weights on a device. It must outlive its executors, and its ProgramImage must outlive it.
class LoadedProgram {
 public:
  virtual ~LoadedProgram() = default;

  // Any thread may call this.
  virtual std::unique_ptr<Executor> make_executor(const ContextOptions& options) const = 0;
};

}  // namespace preheat
