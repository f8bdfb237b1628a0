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

class MpiJob;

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

// Gives a run's outputs memory that outlives the run.
class Destination {
 public:
  // Aligned as the device's buffers are. `output` counts as the program does.
  virtual void* allocate(size_t output, uint64_t bytes) = 0;

 protected:
  ~Destination() = default;
};

// Where a run's tensors are, if not in host memory and the executor's own.
struct Placement {
  Destination* destination = nullptr;  // takes each output that is not empty
  std::span<const char> is_on_gpu;     // of each input, or empty
  bool outputs_on_gpu = false;         // as they must be if any input is
  void* stream = nullptr;  // the run follows what is on this CUDA stream, if it has any of the caller's memory

  bool has_on_gpu(size_t input) const { return !is_on_gpu.empty() && is_on_gpu[input] != 0; }
};

// One run, already checked against the program's signature. Tensors are in the program's order, and none
// is larger than its slot in the Layout: a state, or an input that no kernel reads, is empty here.
struct Call {
  std::span<const int64_t> values;           // of Program.exprs
  std::span<const std::string_view> inputs;  // they may be the last run's outputs
  std::span<const uint64_t> output_bytes;    // known once the last step is taken
  Stepper* stepper = nullptr;
  std::vector<LaunchTime>* timeline = nullptr;  // takes each launch that is not empty, unless a CUDA graph replays it
  Placement placement;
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

  // Returns once the outputs are complete.
  virtual void run(const Call& call) = 0;
  // In host memory, from the end of a run that had no destination until the next.
  virtual const void* output(size_t index) const = 0;

  // The host's side is dense.
  virtual void write_state(const StateRuns& runs, const char* from) = 0;
  virtual void read_state(const StateRuns& runs, char* to) = 0;
  // Makes all of every state zeros.
  virtual void clear_states() = 0;
};

struct ExecutorOptions {
  int threads = 0;  // as in ContextOptions
  bool use_graph = true;
  void* arena = nullptr;  // the caller's, on the device: the plan's arena_bytes, aligned as its buffers are
};

// Code and weights on a device. It must outlive its executors, and its ProgramImage must outlive it.
class LoadedProgram {
 public:
  virtual ~LoadedProgram() = default;

  // Opens the groups of a program that has ranks, before any executor is made. Every rank calls it at the same time,
  // once all of them have loaded. This, and each run of an executor, has the job's turn.
  virtual void connect(MpiJob& /*job*/) {}
  // Any thread may call this.
  virtual std::unique_ptr<Executor> make_executor(const ExecutorOptions& options) const = 0;
};

}  // namespace preheat
