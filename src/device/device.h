// What the loader asks of a device. src/cpu and src/cuda implement it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "preheat/preheat.h"

namespace preheat {

// The loader's side of a plan's measures.
class MeasureSink {
 public:
  // Takes the next measure's value, and brings the Call's values and sizes up to date. It throws to refuse the call.
  virtual void take_measure(int64_t value) = 0;

 protected:
  ~MeasureSink() = default;
};

// One run, already checked against the program's signature. Tensors are in the program's order, and none
// is larger than its slot in the Layout: an input that no kernel reads is empty here.
struct Call {
  std::span<const int64_t> values;           // of Program.exprs
  std::span<const std::string_view> inputs;  // in host memory; they may be the last run's outputs
  std::span<const uint64_t> output_bytes;    // known once every measure is taken
  MeasureSink* measures = nullptr;
};

// The working memory of one run at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  // Returns once the outputs are in host memory.
  virtual void run(const Call& call) = 0;
  // Valid from the end of one run until the next.
  virtual const void* output(size_t index) const = 0;
};

// Code and weights on a device. It must outlive its executors, and its ProgramImage must outlive it.
class LoadedProgram {
 public:
  virtual ~LoadedProgram() = default;

  // Any thread may call this.
  virtual std::unique_ptr<Executor> make_executor(const ContextOptions& options) const = 0;
};

}  // namespace preheat
