// The two ways to issue a plan's kernels: as one CUDA graph, or one by one on the plan's streams.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cuda/gpu_context.h"
#include "cuda/library_product.h"
#include "cuda/stopwatch.h"
#include "program.pb.h"

namespace preheat {

class GpuGroups;

// One launch of the plan with its arguments.
class KernelCall {
 public:
  // `addresses` are those of the plan's buffers, and outlive this. A kernel has its `function`, or calls `cublaslt`.
  KernelCall(const pb::Program& program, const pb::Launch& launch, CUfunction function, const CublasLt* cublaslt,
             std::span<const CUdeviceptr> addresses);
  KernelCall(KernelCall&&) = default;

  // Reads the addresses again, takes the scalars and the grid from the values of the program's expressions, and tells
  // whether any changed.
  bool bind(std::span<const int64_t> values);

  const pb::Launch& launch() const { return launch_; }
  bool is_empty() const;
  void require_grid_limits() const;
  // The grid is brought within CUDA's limits, which an empty one is not.
  CUDA_KERNEL_NODE_PARAMS parameters();

  // A library's kernels are its own business, so such a call has no parameters. It must not be empty.
  bool is_library_call() const { return library_product_ != nullptr; }
  void call_library(CUstream stream);

  // Nor has a collective.
  bool is_collective() const { return kernel_.has_collective(); }
  std::span<const CUdeviceptr> addresses() const { return addresses_; }

 private:
  const pb::Kernel& kernel_;
  const pb::Launch& launch_;
  CUfunction function_;
  std::span<const CUdeviceptr> addresses_;
  std::array<int64_t, 3> grid_{0, 1, 1};
  std::vector<uint64_t> arguments_;
  std::vector<void*> argument_pointers_;
  std::unique_ptr<LibraryProduct> library_product_;
  bool is_prepared_ = false;  // library_product_ has these arguments
};

class Launcher {
 public:
  virtual ~Launcher() = default;

  // Sets the sizes and the addresses for the launches that follow.
  virtual void bind(std::span<const int64_t> values) = 0;
  // The kernels start after what is already on the stream, and what is put on it later starts after them.
  // `stopwatch` may be null.
  virtual void launch(Stopwatch* stopwatch) = 0;
};

// The graph is made at once, for `values`. Later sizes update it in place. With library calls, which need sizes that a
// run can have, it is made by the first bind, and again whenever the library changes the form of a call's kernels.
std::unique_ptr<Launcher> make_graph_launcher(const GpuContext& context, const pb::Plan& plan,
                                              std::vector<KernelCall> calls, CUstream stream,
                                              std::span<const int64_t> values);

// Only this one takes collectives, through `groups`. If it has issued any, a launch returns when they have finished.
std::unique_ptr<Launcher> make_stream_launcher(const GpuContext& context, const pb::Plan& plan,
                                               std::vector<KernelCall> calls, CUstream stream, GpuGroups* groups);

}  // namespace preheat
