#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "preheat/error.h"
#include "ranks/communicator.h"

namespace preheat {

// What a rank is about to do, which must be what every other is.
struct Intent {
  uint64_t action = 0;                    // a hash of the step, the variant and the sizes
  std::optional<uint64_t> data;           // and of the inputs' values, from the ranks that can read them
  std::function<std::string()> describe;  // completes "rank 1 ...", where they differ
};

// The processes that one launcher started, whatever their devices. MPI belongs to the whole process, and so this does.
//
// Ranks meet before each step that they take together, so one that has failed, has left or has other inputs is an error
// on all of them, after which they can go on. Every wait has a deadline, and after one is missed the job is of no use.
class MpiJob {
 public:
  // The first call loads Open MPI and waits for the other ranks. It starts MPI unless the process has, and then ends it
  // when the process exits with status 0. `timeout` bounds each wait from now on.
  static MpiJob& join(std::chrono::seconds timeout);

  // The right to use the job, which every call below needs. Two threads could take their steps in another order on each
  // rank, so a second one is refused.
  class Turn {
   public:
    explicit Turn(MpiJob& job);
    Turn(const Turn&) = delete;
    ~Turn() { job_.is_busy_ = false; }

   private:
    MpiJob& job_;
  };

  int rank() const { return everyone_->position(); }
  int size() const { return everyone_->size(); }
  // The ranks that may use just the CPUs that this one may, itself included.
  int ranks_on_same_cpus() const { return ranks_on_same_cpus_; }

  // Runs `work`, which must not wait for another rank without a deadline, and then meets the others. If it threw on any
  // rank, or their intents differ, this throws on all of them.
  void together(const std::function<Intent()>& work);

  // All of its members, whose ranks rise, must ask for it at the same step.
  const Communicator& group(const std::vector<int>& members);
  // The bytes of the group's first member. All of them give as many.
  std::string share(const Communicator& group, std::string bytes);

  // From one rank to another, which knows how many bytes come, and fills `bytes` with them.
  void send(int rank, std::string bytes);
  void receive(int rank, std::string& bytes);

  // Polls until `is_done`. `awaited` names that, as in "the AllReduce over model", should the deadline pass.
  void wait_until(const std::function<bool()>& is_done, const std::function<std::string()>& awaited);
  // Makes every later step fail with this cause, and lets the process exit without waiting for the others.
  void abandon(const std::string& cause);

 private:
  MpiJob() = default;
  void start_mpi();
  void connect();
  void finish(const Communicator& group, const Transfer& transfer, const char* awaited);
  // Nothing if all is well.
  std::optional<Error> meet(const Intent& intent, const std::optional<Error>& failure);
  Error explain(const Intent& intent, const std::optional<Error>& failure);
  void leave(int exit_status);

  std::atomic<std::chrono::seconds> timeout_;
  int process_ = 0;
  mpi::Comm comm_ = nullptr;
  std::optional<Communicator> everyone_;
  std::map<std::vector<int>, Communicator> groups_;
  int ranks_on_same_cpus_ = 1;
  std::atomic<bool> is_busy_ = false;
  std::string abandoned_for_;

  // MPI may still write these after a deadline has passed.
  Pending pending_;
  std::array<uint64_t, 5> vote_{};
  std::array<uint64_t, 5> tally_{};
  std::string sent_;
  std::string received_;

  std::promise<void> may_end_mpi_;
  std::future<void> has_ended_mpi_;  // valid if MPI is ours to end
};

}  // namespace preheat
