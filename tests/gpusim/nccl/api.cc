// A stand-in for libnccl on the simulator, with one process for each rank. It has the calls that Preheat makes, on
// communicators that do not block, and holds them to the rules in nccl.h and in NCCL's user guide.
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <type_traits>
#include <utility>

#include "nccl/operation.h"

namespace api = preheat::nccl;
using api::Comm, api::DataType, api::Reduction, api::Result, api::Config, api::UniqueId;
using namespace gpusim;
using namespace gpusim::nccl;

struct api::Comm {
  std::shared_ptr<Member> member;
  CUcontext context = nullptr;
  std::string gpu;
  std::vector<Mailbox::Name> strangers;  // until each rank has said which GPU it has
  // A group's kernel reaches its stream as late as it may: when the caller asks for the second time.
  std::optional<LibraryWork> waiting;
  CUstream stream = nullptr;
  bool was_asked = false;
  bool is_finalized = false;

  bool is_in_progress() const { return !strangers.empty() || waiting; }
};

namespace {

struct Group {
  int depth = 0;
  Comm* comm = nullptr;
  CUstream stream = nullptr;
  std::vector<Operation> operations;
};
thread_local Group open_group;

struct Library {
  std::recursive_mutex mutex;
  std::set<Comm*> comms;
  std::string last_error;
  // Every kernel on a GPU writes this byte, so two that nothing orders are a race: at once, they can deadlock.
  std::map<CUcontext, CUdeviceptr> turns;
};

Library& library() {
  static Library& library = *new Library;
  return library;
}

void require(bool holds, const char* rule, Result result = Result::invalid_argument) {
  if (!holds) throw Refusal{result, rule};
}

void require_cuda(CUresult result) { require(result == CUDA_SUCCESS, "a CUDA call failed", Result::cuda_error); }

Result entry(const std::function<Result()>& body) {
  const std::lock_guard lock(library().mutex);
  try {
    return body();
  } catch (const Refusal& refusal) {
    return report(refusal);
  }
}

Comm& live(Comm* comm) {
  require(library().comms.contains(comm), "the communicator does not exist, or has been destroyed");
  return *comm;
}

Comm& usable(Comm* comm) {
  require(!live(comm).is_in_progress(), "the communicator is used while a call on it is in progress");
  require(!comm->is_finalized && comm->member->error == Result::success, "the communicator is finalized or has failed");
  CUcontext current = nullptr;
  require_cuda(cuCtxGetCurrent(&current));
  require(current == comm->context, "the communicator's GPU is not the current one", Result::invalid_usage);
  return *comm;
}

// Ranks that each see one GPU all call it 0.
std::string current_gpu() {
  CUdevice device = 0;
  require_cuda(cuCtxGetDevice(&device));
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return fmt::format("{} of {}", device, visible ? visible : "all");
}

void move_along(Comm& comm) {
  std::erase_if(comm.strangers, [&](const Mailbox::Name& name) {
    const std::optional<std::string> gpu = Mailbox::take(name);
    require(gpu != comm.gpu, "two ranks of a communicator have the same GPU", Result::invalid_usage);
    return gpu.has_value();
  });
  if (comm.waiting && std::exchange(comm.was_asked, true))
    require_cuda(preheat_gpusim_enqueue(comm.stream, *std::exchange(comm.waiting, std::nullopt)));
}

Result end_group() {
  require(open_group.depth > 0, "no group is open", Result::invalid_usage);
  if (--open_group.depth > 0 || open_group.operations.empty()) return Result::success;
  const Group group = std::exchange(open_group, {});
  Comm& comm = usable(group.comm);
  CUdeviceptr& turn = library().turns[comm.context];
  if (turn == 0) require_cuda(cuMemAlloc(&turn, 1));
  comm.waiting = make_work(comm.member, group.operations);
  comm.waiting->footprint.writes.push_back({turn, turn + 1});
  comm.stream = group.stream;
  comm.was_asked = false;
  return Result::in_progress;
}

Result add(const Operation& operation, Comm* comm, CUstream stream) {
  return entry([&] {
    const Member& member = *usable(comm).member;
    require(size_of(operation.type) > 0 && operation.reduction <= Reduction::min,
            "the type or the operator is unknown");
    require(operation.peer >= 0 && operation.peer < member.ranks, "the peer or the root is not a rank");
    require(open_group.operations.empty() || (open_group.comm == comm && open_group.stream == stream),
            "the stand-in takes one communicator and one stream in a group", Result::invalid_usage);
    open_group.comm = comm;
    open_group.stream = stream;
    open_group.operations.push_back(operation);
    ++open_group.depth;
    return end_group();
  });
}

uint64_t address(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

// Ending a communicator is a collective call among the ranks of a machine.
Result end_comm(Comm* comm, const std::function<void(const std::shared_ptr<Member>&)>& prepare) {
  const Result result = entry([&] {
    prepare(live(comm).member);
    library().comms.erase(comm);
    return Result::success;
  });
  if (result == Result::success) std::unique_ptr<Comm>(comm)->member->mailbox.leave();
  return result;
}

}  // namespace

Result gpusim::nccl::report(const Refusal& refusal) {
  fmt::print(stderr, "gpusim: NCCL: {}\n", refusal.rule);
  library().last_error = refusal.rule;
  return refusal.result;
}

extern "C" {

const char* ncclGetErrorString(Result result) {
  constexpr const char* kTexts[] = {"no error",         "CUDA error",    "system error", "internal error",
                                    "invalid argument", "invalid usage", "remote error", "in progress"};
  return result <= Result::in_progress ? kTexts[static_cast<int>(result)] : "unknown result";
}

const char* ncclGetLastError(Comm* /*comm*/) { return library().last_error.c_str(); }

Result ncclGetUniqueId(UniqueId* id) {
  return entry([&] {
    std::string folder = std::filesystem::temp_directory_path() / "gpusim-nccl-XXXXXX";
    require(folder.size() < sizeof(id->bytes) && mkdtemp(folder.data()), "TMPDIR is too long, or cannot be written",
            Result::system_error);
    std::memcpy(id->bytes, folder.c_str(), folder.size() + 1);
    return Result::success;
  });
}

Result ncclCommInitRankConfig(Comm** handle, int ranks, UniqueId id, int rank, Config* config) {
  return entry([&] {
    require(config && config->magic == 0xcafebeef && config->size >= 20, "the config is not initialised");
    require(config->blocking == 0, "the stand-in has no communicators that block", Result::invalid_usage);
    require(rank >= 0 && rank < ranks, "the rank is not among the ranks");
    require(id.bytes[0] == '/' && std::ranges::count(id.bytes, '\0') > 0, "the id is not from ncclGetUniqueId");
    auto comm =
        std::make_unique<Comm>(Comm{.member = std::make_shared<Member>(id.bytes, ranks, rank), .gpu = current_gpu()});
    require_cuda(cuCtxGetCurrent(&comm->context));
    for (int peer = 0; peer < ranks; ++peer) {
      if (peer == rank) continue;
      Mailbox::post(comm->member->mailbox.next_to(Mailbox::Channel::collective, peer), comm->gpu);
      comm->strangers.push_back(comm->member->mailbox.next_from(Mailbox::Channel::collective, peer));
    }
    library().comms.insert(*handle = comm.release());
    return Result::in_progress;
  });
}

Result ncclCommGetAsyncError(Comm* comm, Result* state) {
  return entry([&] {
    Result& error = live(comm).member->error;
    if (error == Result::success) error = entry([&] { return move_along(*comm), Result::success; });
    *state = error == Result::success && comm->is_in_progress() ? Result::in_progress : error;
    return Result::success;
  });
}

Result ncclCommFinalize(Comm* comm) {
  return entry([&] {
    usable(comm).is_finalized = true;
    return Result::in_progress;
  });
}

Result ncclCommDestroy(Comm* comm) {
  return end_comm(comm, [](const auto& member) {
    require(member.use_count() == 1, "the communicator is destroyed before its kernels have ended",
            Result::invalid_usage);
  });
}

Result ncclCommAbort(Comm* comm) {
  return end_comm(comm, [](const auto& member) { member->is_aborted = true; });
}

Result ncclGroupStart() {
  ++open_group.depth;
  return Result::success;
}

Result ncclGroupEnd() { return entry(end_group); }

Result ncclAllReduce(const void* from, void* to, size_t count, DataType type, Reduction op, Comm* comm,
                     CUstream stream) {
  return add({Operation::Kind::all_reduce, address(from), address(to), count, type, op}, comm, stream);
}

Result ncclAllGather(const void* from, void* to, size_t count, DataType type, Comm* comm, CUstream stream) {
  return add({Operation::Kind::all_gather, address(from), address(to), count, type}, comm, stream);
}

Result ncclReduceScatter(const void* from, void* to, size_t count, DataType type, Reduction op, Comm* comm,
                         CUstream stream) {
  return add({Operation::Kind::reduce_scatter, address(from), address(to), count, type, op}, comm, stream);
}

Result ncclBroadcast(const void* from, void* to, size_t count, DataType type, int root, Comm* comm, CUstream stream) {
  return add({Operation::Kind::broadcast, address(from), address(to), count, type, {}, root}, comm, stream);
}

Result ncclSend(const void* from, size_t count, DataType type, int peer, Comm* comm, CUstream stream) {
  return add({Operation::Kind::send, address(from), 0, count, type, {}, peer}, comm, stream);
}

Result ncclRecv(void* to, size_t count, DataType type, int peer, Comm* comm, CUstream stream) {
  return add({Operation::Kind::recv, 0, address(to), count, type, {}, peer}, comm, stream);
}

}  // extern "C"

#define SAME_AS_DECLARED(name) static_assert(std::is_same_v<decltype(::name), decltype(api::name)>);
PREHEAT_NCCL_FUNCTIONS(SAME_AS_DECLARED)
