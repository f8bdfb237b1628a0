#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cuda/gpu_context.h"
#include "cuda/nccl.h"
#include "ranks/job.h"

namespace preheat {

// The groups of one rank's program, as NCCL communicators. Their calls never block, so that every wait is the job's and
// has its deadline. Each member needs the job's turn and the context's scope.
class GpuGroups {
 public:
  // Every rank makes its own at the same time.
  GpuGroups(const GpuContext& context, const Nccl& nccl, const pb::Program& program, MpiJob& job);
  GpuGroups(const GpuGroups&) = delete;
  ~GpuGroups();

  // Puts a collective on `stream`. `addresses` are those of the plan's buffers.
  void issue(const pb::Launch& launch, std::span<const int64_t> values, std::span<const CUdeviceptr> addresses,
             CUstream stream);
  // Waits for `stream`, which follows all that was issued.
  void wait_for(CUstream stream, std::span<const int64_t> values);
  // Ends the collectives that are under way, so that waiting for a stream ends too. The job is then of no use.
  void abandon(const std::string& cause);

 private:
  struct Group {
    nccl::Comm* comm = nullptr;
    int members = 0;
  };
  struct Issued {
    const pb::Launch* launch = nullptr;
    Owned<CUevent> finished;
  };

  void open(uint32_t group);
  bool is_ready(const Group& group, std::string_view action) const;
  std::string describe_first_unfinished(std::span<const int64_t> values) const;
  void close(bool aborts);

  const std::shared_ptr<const GpuContext> context_;  // which a communicator that is slow to end keeps
  const Driver& driver_;
  const pb::Program& program_;
  MpiJob& job_;
  const Nccl& nccl_;
  std::vector<Group> groups_;
  std::vector<Issued> issued_;  // since the last wait; past `issued_count_`, events to use again
  size_t issued_count_ = 0;
  std::vector<Transfer> transfers_;
};

}  // namespace preheat
