#include "cuda/gpu_groups.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <thread>
#include <utility>

#include "base/error.h"
#include "serialize/format.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

// How long a rank waits for its communicators to end. Ranks need not unload a model at the same time.
constexpr std::chrono::seconds kLongestGoodbye{2};

// Lets the transfers finish that have left the GPU and not yet the machine. False if one fails.
bool finalize(const Nccl& nccl, const GpuContext& context, nccl::Comm* comm) {
  try {
    const GpuContext::Scope scope(context);
    nccl::Result state = nccl.ncclCommFinalize(comm);
    while (state == nccl::Result::in_progress) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (nccl.ncclCommGetAsyncError(comm, &state) != nccl::Result::success) return false;
    }
    return state == nccl::Result::success;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

GpuGroups::GpuGroups(const GpuContext& context, const Nccl& nccl, const pb::Program& program, MpiJob& job)
    : context_(std::make_shared<const GpuContext>(context.driver(), context.device())),
      driver_(context.driver()),
      program_(program),
      job_(job),
      nccl_(nccl),
      groups_(program.groups_size()) {
  try {
    for (const uint32_t group : groups_in_order(program)) open(group);
  } catch (const Error& error) {
    abandon(error.what());
    throw;
  }
}

// At exit the driver may already be gone, and the communicators with it.
GpuGroups::~GpuGroups() {
  try {
    const GpuContext::Scope scope(*context_);
    close(/*aborts=*/false);
  } catch (const std::exception&) {
    return;
  }
}

void GpuGroups::open(uint32_t index) {
  constexpr std::string_view kAction = "join the other ranks, each of which needs a GPU of its own";
  const Communicator& members = job_.group(members_of(program_, index));
  nccl::UniqueId id{};
  if (members.position() == 0) nccl_.check(nccl_.ncclGetUniqueId(&id), "start");
  std::memcpy(id.bytes, job_.share(members, std::string(id.bytes, sizeof(id))).data(), sizeof(id));

  Group& group = groups_[index];
  group.members = members.size();
  nccl::Config config;
  nccl_.check(nccl_.ncclCommInitRankConfig(&group.comm, members.size(), id, members.position(), &config), kAction);
  job_.wait_until([&] { return is_ready(group, kAction); }, [] { return "NCCL to connect the GPUs"; });
}

bool GpuGroups::is_ready(const Group& group, std::string_view action) const {
  nccl::Result state = nccl::Result::success;
  nccl_.check(nccl_.ncclCommGetAsyncError(group.comm, &state), action);
  nccl_.check(state, action);
  return state == nccl::Result::success;
}

void GpuGroups::issue(const pb::Launch& launch, std::span<const int64_t> values, std::span<const CUdeviceptr> addresses,
                      CUstream stream) {
  static_assert(sizeof(CUdeviceptr) == sizeof(void*));
  list_transfers(program_, launch, values, {reinterpret_cast<void* const*>(addresses.data()), addresses.size()},
                 buffer_alignment(DeviceKind::cuda), transfers_);
  if (transfers_.empty()) return;
  // Two communicators that are under way on one GPU at once can deadlock.
  if (issued_count_ > 0) {
    driver_.check(driver_.cuStreamWaitEvent(stream, issued_[issued_count_ - 1].finished.get(), 0),
                  "order two collectives");
  }

  constexpr std::string_view kAction = "start a collective";
  const Group& group = groups_[collective_of(program_, launch)->group()];
  nccl_.check(nccl_.ncclGroupStart(), kAction);
  try {
    for (const Transfer& transfer : transfers_)
      nccl_.check(nccl_.add(transfer, group.comm, group.members, stream), kAction);
  } catch (const Error&) {
    nccl_.ncclGroupEnd();  // the thread may go on to use NCCL for something else
    throw;
  }
  nccl_.check(nccl_.ncclGroupEnd(), kAction);
  // Only then is its kernel on the stream.
  job_.wait_until([&] { return is_ready(group, kAction); },
                  [&] { return describe_collective(program_, launch, values); });

  if (issued_count_ == issued_.size()) issued_.push_back({.finished = context_->make_event()});
  Issued& issued = issued_[issued_count_++];
  issued.launch = &launch;
  driver_.check(driver_.cuEventRecord(issued.finished.get(), stream), "record an event");
}

void GpuGroups::wait_for(CUstream stream, std::span<const int64_t> values) {
  if (issued_count_ == 0) return;
  const auto has_finished = [&] {
    const CUresult state = driver_.cuStreamQuery(stream);
    for (const Group& group : groups_) is_ready(group, "finish a collective");
    if (state != CUDA_ERROR_NOT_READY) driver_.check(state, "run the program");
    return state == CUDA_SUCCESS;
  };
  job_.wait_until(has_finished, [&] { return describe_first_unfinished(values); });
  issued_count_ = 0;
}

std::string GpuGroups::describe_first_unfinished(std::span<const int64_t> values) const {
  for (const Issued& issued : std::span(issued_).first(issued_count_)) {
    if (driver_.cuEventQuery(issued.finished.get()) != CUDA_SUCCESS)
      return describe_collective(program_, *issued.launch, values);
  }
  return "its own GPU";
}

void GpuGroups::abandon(const std::string& cause) {
  job_.abandon(cause);
  close(/*aborts=*/true);
}

// To destroy a communicator, or even to abort it, NCCL may wait for its other ranks on the machine, with no deadline.
// So each gets a thread that can be left behind.
void GpuGroups::close(bool aborts) {
  std::vector<std::future<void>> ends;
  for (Group& group : groups_) {
    if (group.comm == nullptr) continue;
    nccl::Comm* comm = std::exchange(group.comm, nullptr);
    std::packaged_task<void()> end([nccl = nccl_, context = context_, comm, aborts] {
      const bool has_finished = !aborts && finalize(nccl, *context, comm);
      (has_finished ? nccl.ncclCommDestroy : nccl.ncclCommAbort)(comm);
    });
    ends.push_back(end.get_future());
    std::thread(std::move(end)).detach();
  }
  const auto deadline = std::chrono::steady_clock::now() + kLongestGoodbye;
  for (const std::future<void>& end : ends) end.wait_until(deadline);
}

}  // namespace preheat
