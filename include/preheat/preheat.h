// Loads a built program from the store and runs it. Every failure is a preheat::Error.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "preheat/dtype.h"
#include "preheat/error.h"

namespace preheat {

// The sizes that an axis or a dim may take, both ends included.
struct Range {
  int64_t min = 0;
  int64_t max = 0;

  bool operator==(const Range&) const = default;
};

struct Axis {
  std::string name;  // the dim that sets its size, or a formula of dims; empty where the size is fixed
  Range range;
};

struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  std::vector<Axis> shape;
};

// A dense, row-major tensor in host memory. It does not own its data.
struct TensorView {
  std::string name;
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
  const void* data = nullptr;
};

struct LoadOptions {
  std::string cache;                  // the store; empty means the one that `preheat config` shows
  std::string target;                 // as --target; empty means the GPU if there is one, else the CPU
  std::string precision;              // as --precision
  std::map<std::string, Range> dims;  // sizes that the program must accept
  int device = 0;                     // the GPU's ordinal
};

// Code and weights on one device. Copies share them, and any number of threads may use one Model.
class Model {
 public:
  // `reference` is an .onnx file, a tag, a digest or a .heat package. Nothing is compiled: without a stored program
  // that fits, this throws ErrorKind::miss.
  static Model load(const std::string& reference, const LoadOptions& options = {});

  const std::string& target() const;
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  // The inputs that --state ties to outputs. Neither end is among inputs() or outputs().
  const std::vector<TensorInfo>& states() const;
  // Whether it was built with --train. Each run is then a step, which changes its Context's copy of the weights.
  bool trains() const;

  struct Impl;
  explicit Model(std::shared_ptr<const Impl> impl);

 private:
  friend class Context;
  std::shared_ptr<const Impl> impl_;
};

struct ContextOptions {
  int threads = 0;        // CPU threads; 0 means as many as this process may use
  bool use_graph = true;  // on CUDA, replay a graph; otherwise launch each kernel
};

// The states or the trained weights, and the working memory of one run at a time. It keeps its Model alive. Use one
// Context for each thread.
class Context {
 public:
  explicit Context(const Model& model, const ContextOptions& options = {});
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  // Inputs are matched by name. The outputs, in the model's order, belong to the Context until its next run.
  // A state is as the last run left it, unless it is among the inputs. At first it is empty, or zeros.
  std::span<const TensorView> run(std::span<const TensorView> inputs);

  // Makes every state, and all that training has changed, as it was at first.
  void reset();
  // Copies the states to the host, as inputs that would restore them; none before a first run. The copies belong to
  // the Context until the next call of this.
  std::span<const TensorView> read_states();

  // The rest is for a Model that trains. Every rank of a job makes the same calls; the first writes, and all read.

  // How many were taken, those before a restored checkpoint included.
  int64_t steps() const;
  // Writes the weights and the optimizer's state as a safetensors file, atomically.
  void save_state(const std::string& path);
  // From such a file, whatever ranks saved it. Exported weights start the optimizer afresh. A file that does not fit
  // changes nothing.
  void restore_state(const std::string& path);
  // Writes only the weights and the running statistics, in the model's dtypes, for `preheat set-weights`.
  void export_weights(const std::string& path);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace preheat
