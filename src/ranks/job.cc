#include "ranks/job.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/hash.h"

namespace preheat {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kLeaving = 1;
// MPI counts in ints.
constexpr size_t kMostBytesAtOnce = 1 << 30;
// Far enough to mean never, and near enough that no clock overflows.
constexpr std::chrono::seconds kNoDeadline = 24h * 365 * 100;

// What each rank tells the others once a meeting has gone wrong.
struct Note {
  uint64_t action = 0;
  uint64_t data = 0;
  bool has_data = false;
  int failure = 0;  // an ErrorKind
  char text[1000] = {};
};

std::string missed_deadline(std::chrono::seconds timeout, std::string_view awaited) {
  return fmt::format(
      "waited {} s for {}: another rank has failed, is stuck or is slow; see its messages, or raise --rank-timeout",
      timeout.count(), awaited);
}

std::string identify_cpus() {
  struct {
    char host[256];
    cpu_set_t cpus[8];
  } identity = {};
  gethostname(identity.host, sizeof(identity.host) - 1);
  sched_getaffinity(0, sizeof(identity.cpus), identity.cpus);
  return xxh3({reinterpret_cast<const char*>(&identity), sizeof(identity)});
}

// Threads and an exit handler may run this library's code until the process ends.
void stay_loaded() {
  Dl_info self = {};
  if (dladdr(&kLeaving, &self) != 0) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

bool ask(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer != 0;
}

}  // namespace

MpiJob& MpiJob::join(std::chrono::seconds timeout) {
  static std::mutex joining;
  static MpiJob& job = *new MpiJob;  // it is used after destructors have run
  const std::lock_guard lock(joining);
  job.timeout_ = std::min(timeout, kNoDeadline);
  if (job.process_ != 0) return job;
  const mpi::Library& mpi = mpi::library();
  stay_loaded();
  job.process_ = getpid();
  const Turn turn(job);
  try {
    if (!ask(mpi.Initialized)) job.start_mpi();
    job.connect();
  } catch (const Error& error) {
    job.abandon(error.what());
    throw;
  }
  return job;
}

// MPI_Init waits for every rank and has no deadline, so it gets a thread that can be left behind. The thread that
// started MPI must also end it.
void MpiJob::start_mpi() {
  std::promise<int> started;
  std::future<int> has_started = started.get_future();
  std::promise<void> ended;
  has_ended_mpi_ = ended.get_future();
  std::thread([started = std::move(started), ended = std::move(ended), may_end = may_end_mpi_.get_future()]() mutable {
    int provided = 0;
    started.set_value(mpi::library().Init_thread(nullptr, nullptr, mpi::kThreadSerialized, &provided));
    may_end.wait();
    mpi::library().Finalize();
    ended.set_value();
  }).detach();
  if (has_started.wait_for(timeout_.load()) != std::future_status::ready) {
    throw Error(ErrorKind::failed, missed_deadline(timeout_, "the other ranks to start"));
  }
  check_mpi(has_started.get(), "start");
  on_exit([](int status, void* job) { static_cast<MpiJob*>(job)->leave(status); }, this);
}

// A communicator of our own keeps clear of the messages of a program that uses MPI itself.
void MpiJob::connect() {
  const mpi::Library& mpi = mpi::library();
  check_mpi(mpi.Comm_idup(mpi.world, &comm_, &pending_.emplace_back()), "connect the ranks");
  wait_until([&] { return have_finished(pending_); }, [] { return "the other ranks to load a model"; });
  check_mpi(mpi.Comm_set_errhandler(comm_, mpi.errors_return), "connect the ranks");
  everyone_.emplace(comm_);

  sent_ = identify_cpus();
  received_.resize(sent_.size() * size());
  finish(*everyone_,
         {.kind = pb::Collective::ALL_GATHER,
          .dtype = DType::u8,
          .count = sent_.size(),
          .operand = sent_.data(),
          .result = received_.data()},
         "the other ranks to load a model");
  ranks_on_same_cpus_ = 0;
  for (size_t at = 0; at < received_.size(); at += sent_.size()) {
    if (received_.compare(at, sent_.size(), sent_) == 0) ++ranks_on_same_cpus_;
  }
}

MpiJob::Turn::Turn(MpiJob& job) : job_(job) {
  if (job.process_ != getpid()) {
    fail(ErrorKind::invalid, "this process was forked from a rank, and is none itself; run the model in its parent");
  }
  if (job.is_busy_.exchange(true)) {
    fail(ErrorKind::invalid, "another thread is using a model that has ranks; load and call those from one at a time");
  }
  if (job.abandoned_for_.empty() && !ask(mpi::library().Finalized)) return;
  const std::string cause = job.abandoned_for_;
  job.is_busy_ = false;
  if (cause.empty()) fail(ErrorKind::invalid, "the program has finalized MPI; use its models before that");
  fail(ErrorKind::failed, "the job's ranks are out of step, so start it again; earlier, this rank failed: {}", cause);
}

void MpiJob::together(const std::function<Intent()>& work) {
  Intent intent;
  try {
    intent = work();
  } catch (const std::exception& thrown) {
    const auto* error = dynamic_cast<const Error*>(&thrown);
    if (abandoned_for_.empty()) meet({}, error != nullptr ? *error : Error(ErrorKind::failed, thrown.what()));
    throw;
  }
  if (const std::optional<Error> error = meet(intent, std::nullopt)) throw Error(*error);
}

// The greatest of some numbers and the greatest of their complements are complements only if all are equal.
std::optional<Error> MpiJob::meet(const Intent& intent, const std::optional<Error>& failure) {
  vote_ = {intent.action, ~intent.action, intent.data.value_or(0), ~intent.data.value_or(UINT64_MAX), failure ? 1U : 0};
  finish(*everyone_,
         {.reduction = pb::Collective::MAX,
          .dtype = DType::u64,
          .count = vote_.size(),
          .operand = vote_.data(),
          .result = tally_.data()},
         "the other ranks to reach the same call");
  const auto [action, not_action, data, not_data, has_failed] = tally_;
  if (has_failed == 0 && action == ~not_action && (data & not_data) == 0) return std::nullopt;
  return explain(intent, failure);
}

Error MpiJob::explain(const Intent& intent, const std::optional<Error>& failure) {
  Note own = {intent.action, intent.data.value_or(0), intent.data.has_value()};
  if (failure) own.failure = static_cast<int>(failure->kind());
  (failure ? failure->what() : intent.describe()).copy(own.text, sizeof(own.text) - 1);
  sent_.assign(reinterpret_cast<const char*>(&own), sizeof(own));
  received_.resize(sizeof(Note) * size());
  finish(*everyone_,
         {.kind = pb::Collective::ALL_GATHER,
          .dtype = DType::u8,
          .count = sizeof(Note),
          .operand = sent_.data(),
          .result = received_.data()},
         "the other ranks to say what went wrong");
  std::vector<Note> notes(size());
  std::memcpy(notes.data(), received_.data(), received_.size());

  const auto find = [&](auto predicate) { return std::ranges::find_if(notes, predicate) - notes.begin(); };
  if (const auto failed = find([](const Note& note) { return note.failure != 0; }); failed < size()) {
    return {static_cast<ErrorKind>(notes[failed].failure),
            fmt::format("rank {} failed: {}", failed, notes[failed].text)};
  }
  if (const auto left = find([](const Note& note) { return note.action == kLeaving; }); left < size()) {
    return {ErrorKind::failed, fmt::format("rank {} has exited; every rank must make the same calls", left)};
  }
  if (const auto other = find([&](const Note& note) { return note.action != notes[0].action; }); other < size()) {
    return {ErrorKind::invalid, fmt::format("the ranks differ: rank 0 {}, and rank {} {}; give all of them the same "
                                            "variant and the same inputs",
                                            notes[0].text, other, notes[other].text)};
  }
  const auto first = find([](const Note& note) { return note.has_data; });
  const auto other = find([&](const Note& note) { return note.has_data && note.data != notes[first].data; });
  return {ErrorKind::invalid,
          fmt::format("ranks {} and {} have inputs with different values; give each rank the whole inputs, and it will "
                      "take its own part",
                      first, other)};
}

const Communicator& MpiJob::group(const std::vector<int>& members) {
  if (const auto found = groups_.find(members); found != groups_.end()) return found->second;
  const mpi::Library& mpi = mpi::library();
  mpi::Group all = nullptr;
  mpi::Group some = nullptr;
  check_mpi(mpi.Comm_group(comm_, &all), "make a group");
  check_mpi(mpi.Group_incl(all, static_cast<int>(members.size()), members.data(), &some), "make a group");
  // This call has no form that returns at once, so it too gets a thread, where MPI lets another thread make it.
  std::packaged_task<mpi::Comm()> create([parent = comm_, some] {
    mpi::Comm made = nullptr;
    check_mpi(mpi::library().Comm_create_group(parent, some, /*tag=*/0, &made), "make a group");
    return made;
  });
  std::future<mpi::Comm> created = create.get_future();
  int level = 0;
  mpi.Query_thread(&level);
  level >= mpi::kThreadSerialized ? std::thread(std::move(create)).detach() : create();
  wait_until([&] { return created.wait_for(1ms) == std::future_status::ready; },
             [] { return "the other ranks to open a group"; });
  const mpi::Comm comm = created.get();
  check_mpi(mpi.Comm_set_errhandler(comm, mpi.errors_return), "make a group");
  mpi.Group_free(&some);
  mpi.Group_free(&all);
  return groups_.emplace(members, comm).first->second;
}

std::string MpiJob::share(const Communicator& group, std::string bytes) {
  received_ = std::move(bytes);
  finish(group,
         {.kind = pb::Collective::BROADCAST, .dtype = DType::u8, .count = received_.size(), .result = received_.data()},
         "the first rank of a group");
  return received_;
}

void MpiJob::send(int rank, std::string bytes) {
  sent_.swap(bytes);
  for (size_t at = 0; at < sent_.size(); at += kMostBytesAtOnce) {
    const size_t count = std::min(sent_.size() - at, kMostBytesAtOnce);
    finish(*everyone_,
           {.kind = pb::Collective::SEND, .dtype = DType::u8, .count = count, .peer = rank, .operand = &sent_[at]},
           "another rank to take a part of a tensor");
  }
  sent_.swap(bytes);
}

void MpiJob::receive(int rank, std::string& bytes) {
  received_.swap(bytes);
  for (size_t at = 0; at < received_.size(); at += kMostBytesAtOnce) {
    const size_t count = std::min(received_.size() - at, kMostBytesAtOnce);
    finish(*everyone_,
           {.kind = pb::Collective::RECV, .dtype = DType::u8, .count = count, .peer = rank, .result = &received_[at]},
           "another rank's part of a tensor");
  }
  received_.swap(bytes);
}

void MpiJob::finish(const Communicator& group, const Transfer& transfer, const char* awaited) {
  group.start(transfer, pending_);
  wait_until([&] { return have_finished(pending_); }, [&] { return awaited; });
}

// Transfers move only while they are polled, so it sleeps only once the wait is long, and then briefly.
void MpiJob::wait_until(const std::function<bool()>& is_done, const std::function<std::string()>& awaited) {
  try {
    for (const auto start = std::chrono::steady_clock::now(); !is_done();) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > timeout_.load()) throw Error(ErrorKind::failed, missed_deadline(timeout_, awaited()));
      waited < 20ms ? std::this_thread::yield() : std::this_thread::sleep_for(waited < 2s ? 50us : 1ms);
    }
  } catch (const Error& error) {
    abandon(error.what());
    throw;
  }
}

void MpiJob::abandon(const std::string& cause) {
  if (abandoned_for_.empty()) abandoned_for_ = cause;
}

// A process that fails exits without ending MPI, which makes the launcher end the others. One that is done keeps
// meeting them, which fails any call that they still make, until they are done too. They may have other work for hours.
void MpiJob::leave(int exit_status) {
  if (exit_status != 0) return;
  try {
    const Turn turn(*this);
    const std::chrono::seconds timeout = timeout_.exchange(kNoDeadline);
    while (meet({.action = kLeaving, .describe = [] { return ""; }}, std::nullopt)) continue;
    may_end_mpi_.set_value();
    has_ended_mpi_.wait_for(timeout);
  } catch (const Error&) {
    // The launcher reports a rank that has not ended MPI.
  }
}

}  // namespace preheat
