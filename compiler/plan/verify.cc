// Replays a plan in launch order, keeping track of what each launch can know to have finished and of which buffer
// holds each byte of the arena. It uses nothing of the planners, so that one mistake cannot pass both.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/error.h"
#include "plan/plan.h"
#include "serialize/format.h"

namespace preheat {
namespace {

template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  fail(ErrorKind::corrupt, "the plan is wrong: {}", fmt::format(message, std::forward<Args>(args)...));
}

class Replay {
 public:
  explicit Replay(const pb::Program& program)
      : program_(program),
        plan_(program.plan()),
        stream_progress_(plan_.streams(), Progress(plan_.streams())),
        buffers_(plan_.buffers_size()) {}

  void run() {
    check_placement();
    auto step = plan_.steps().begin();
    for (int i = 0; i <= plan_.launches_size(); ++i) {
      for (; step != plan_.steps().end() && step->launches() == i; ++step) take_step(*step);
      if (i < plan_.launches_size()) issue(i);
    }
    for (const pb::Segment& segment : plan_.segments()) check_copies(segment);
    check_outputs();
  }

 private:
  // For each stream, the number below which all of its launches have finished.
  using Progress = std::vector<int>;

  struct BufferState {
    std::optional<int> first_writer;
    std::optional<int> writer;         // the latest
    std::map<uint32_t, int> last_use;  // by stream
    std::optional<uint32_t> overwritten_by;
    int bytes_last_used = -1;  // by a launch, for another buffer, before this one took them
    bool is_carried = false;   // a loop changes it for its next trip
    bool is_stale = false;     // the next trip of a loop that has ended may have overwritten it
  };

  struct Holding {
    uint64_t end;
    uint32_t buffer;
  };

  const pb::Buffer& buffer(uint32_t index) const { return plan_.buffers(static_cast<int>(index)); }
  const pb::Kernel& kernel_of(int i) const { return program_.kernels(static_cast<int>(plan_.launches(i).kernel())); }
  std::string name(int i) const { return fmt::format("kernel {} (launch {})", quote(kernel_of(i).name()), i); }

  bool finishes_before(int earlier, int i) const {
    return earlier < stream_progress_[plan_.launches(i).stream()][plan_.launches(earlier).stream()];
  }

  void check_placement() const {
    const uint64_t alignment = buffer_alignment(parse_target(program_.target()).device);
    for (int b = 0; b < plan_.buffers_size(); ++b) {
      const pb::Buffer& placed = plan_.buffers(b);
      if (placed.offset() % alignment != 0) reject("buffer {} is not aligned to {}", b, alignment);
      if (placed.kind() == pb::Buffer::ARENA &&
          __uint128_t{placed.offset()} + placed.max_bytes() > plan_.arena_bytes()) {
        reject("buffer {} ends past the arena's {} bytes", b, plan_.arena_bytes());
      }
    }
  }

  void check_indices(int i) const {
    const pb::Launch& launch = plan_.launches(i);
    if (launch.kernel() >= program_.kernels_size()) reject("launch {} has no kernel", i);
    if (launch.stream() >= plan_.streams()) reject("{} is on a stream that the plan lacks", name(i));
    if (launch.has_record_event() && launch.record_event() >= plan_.events()) {
      reject("{} records an event that the plan lacks", name(i));
    }
    if (launch.buffers_size() != kernel_of(i).parameters_size() ||
        std::ranges::any_of(launch.buffers(), [&](uint32_t b) { return b >= buffers_.size(); })) {
      reject("{} lacks a buffer for one of its parameters", name(i));
    }
  }

  void issue(int i) {
    check_indices(i);
    const pb::Launch& launch = plan_.launches(i);
    Progress& progress = stream_progress_[launch.stream()];
    for (const uint32_t event : launch.wait_events()) {
      const auto recorded = event_progress_.find(event);
      if (recorded == event_progress_.end()) reject("{} waits for event {} before it is recorded", name(i), event);
      std::ranges::transform(progress, recorded->second, progress.begin(), std::ranges::max);
    }
    if (kernel_of(i).has_collective()) check_collective(i);
    for (int p = 0; p < launch.buffers_size(); ++p) {
      if (kernel_of(i).parameters(p).written()) {
        write(i, launch.buffers(p), kernel_of(i).parameters(p).updated());
      } else {
        read(i, launch.buffers(p));
      }
    }
    progress[launch.stream()] = i + 1;
    if (launch.has_record_event()) event_progress_[launch.record_event()] = progress;
  }

  // Its group's members meet by their order, which only one stream keeps.
  void check_collective(int i) {
    const pb::Launch& launch = plan_.launches(i);
    const auto [last, is_first] = last_of_group_.try_emplace(kernel_of(i).collective().group(), i);
    if (!is_first && !finishes_before(last->second, i)) {
      reject("{} does not wait for {}, which is of the same group", name(i), name(last->second));
    }
    last->second = i;
    const uint64_t alignment = buffer_alignment(parse_target(program_.target()).device);
    for (int p = 1; p < launch.buffers_size(); ++p) {
      if (kernel_of(i).parameters(p).written() != kernel_of(i).parameters(p - 1).written()) continue;
      const pb::Buffer& before = buffer(launch.buffers(p - 1));
      if (buffer(launch.buffers(p)).offset() - before.offset() - before.max_bytes() >= alignment) {
        reject("{} is a bucket, and buffer {} does not follow buffer {}", name(i), launch.buffers(p),
               launch.buffers(p - 1));
      }
    }
  }

  void read(int i, uint32_t b) {
    if (buffer(b).kind() == pb::Buffer::INPUT || buffer(b).kind() == pb::Buffer::WEIGHT) return;
    BufferState& state = buffers_[b];
    if (!state.writer && buffer(b).kind() != pb::Buffer::STATE && buffer(b).max_bytes() > 0) {
      reject("{} reads buffer {}, which no earlier launch writes", name(i), b);
    }
    if (state.is_stale) reject("{} reads buffer {}, which does not last from trip to trip of its loop", name(i), b);
    if (state.writer && !finishes_before(*state.writer, i)) {
      reject("{} reads buffer {} and does not wait for {}, which writes it", name(i), b, name(*state.writer));
    }
    if (state.overwritten_by) reject_race(b, i, *state.overwritten_by);
    state.last_use[plan_.launches(i).stream()] = i;
  }

  void write(int i, uint32_t b, bool in_place) {
    if (buffer(b).kind() == pb::Buffer::INPUT || buffer(b).kind() == pb::Buffer::WEIGHT) {
      reject("{} writes buffer {}, which is an input or a weight", name(i), b);
    }
    BufferState& state = buffers_[b];
    if (state.writer && !in_place) reject("{} and {} both write buffer {}", name(*state.writer), name(i), b);
    for (const auto& [stream, use] : state.last_use) {
      if (!finishes_before(use, i)) reject("{} changes buffer {} and does not wait for {}", name(i), b, name(use));
    }
    if (state.writer) read(i, b);
    state.writer = i;
    state.last_use[plan_.launches(i).stream()] = i;
    if (state.first_writer) return;
    state.first_writer = i;
    if (buffer(b).kind() == pb::Buffer::ARENA && buffer(b).max_bytes() > 0) take_bytes(i, b);
  }

  void take_step(const pb::HostStep& step) {
    const auto position = static_cast<int>(step.launches());
    if (step.kind() == pb::HostStep::LOOP) return loop_starts_.push_back(position);
    if (step.kind() == pb::HostStep::MEASURE) {
      const BufferState& state = buffers_.at(step.buffer());
      if (!state.writer || state.overwritten_by) reject("the host reads buffer {}, which holds nothing", step.buffer());
      return;
    }
    // Another trip needs what came before the loop to be whole, and overwrites what shares bytes within it.
    const int start = loop_starts_.back();
    loop_starts_.pop_back();
    for (int i = start; i < position; ++i) {
      for (const uint32_t b : plan_.launches(i).buffers()) {
        BufferState& state = buffers_[b];
        if (state.overwritten_by && state.first_writer < start) reject_race(b, i, *state.overwritten_by);
        state.is_carried |= state.first_writer < start && state.writer >= start;
        state.is_stale |= state.bytes_last_used >= start;
      }
    }
  }

  void check_copies(const pb::Segment& segment) const {
    std::set<uint32_t> on_host(segment.downloads().begin(), segment.downloads().end());
    for (auto i = static_cast<int>(segment.first()); i < segment.end(); ++i) {
      for (int p = 0; p < plan_.launches(i).buffers_size(); ++p) {
        const uint32_t b = plan_.launches(i).buffers(p);
        const pb::Parameter& parameter = kernel_of(i).parameters(p);
        if (buffer(b).kind() == pb::Buffer::INPUT || buffer(b).kind() == pb::Buffer::WEIGHT) continue;
        if (on_host.insert(b).second && (!parameter.written() || parameter.updated()))
          reject("{} reads buffer {}, which is not copied to the host", name(i), b);
        const bool stays = buffer(b).kind() == pb::Buffer::ARENA && !buffers_[b].is_carried &&
                           buffers_[b].last_use.begin()->second < segment.end();
        if (parameter.written() && !stays && std::ranges::count(segment.uploads(), b) == 0)
          reject("{} writes buffer {}, which is not copied to the GPU", name(i), b);
      }
    }
  }

  // Only the latest holder of each byte is looked at: the holders before it had finished when it was written.
  void take_bytes(int i, uint32_t b) {
    const uint64_t begin = buffer(b).offset();
    const uint64_t end = begin + buffer(b).max_bytes();
    const auto first = cut_at(begin);
    const auto last = cut_at(end);
    for (auto holding = first; holding != last; ++holding) {
      const uint32_t holder = holding->second.buffer;
      for (const auto& [stream, use] : buffers_[holder].last_use) {
        if (!finishes_before(use, i)) reject_race(holder, use, b);
        buffers_[b].bytes_last_used = std::max(buffers_[b].bytes_last_used, use);
      }
      buffers_[holder].overwritten_by = b;
    }
    holdings_.erase(first, last);
    holdings_[begin] = {end, b};
  }

  // Splits the holding that spans `offset`, and gives the first holding from there on.
  std::map<uint64_t, Holding>::iterator cut_at(uint64_t offset) {
    const auto next = holdings_.lower_bound(offset);
    if (next == holdings_.begin() || std::prev(next)->second.end <= offset) return next;
    Holding& spanning = std::prev(next)->second;
    const auto upper_part = holdings_.emplace_hint(next, offset, spanning);
    spanning.end = offset;
    return upper_part;
  }

  [[noreturn]] void reject_race(uint32_t victim, int user, uint32_t intruder) const {
    reject("{} writes buffer {} over buffer {}, which {} may not have finished with", name(*buffers_[intruder].writer),
           intruder, victim, name(user));
  }

  void check_outputs() const {
    std::vector<bool> ready(program_.outputs_size());
    for (const pb::State& state : program_.states()) ready.at(state.output()) = true;
    for (uint32_t b = 0; b < buffers_.size(); ++b) {
      if (buffer(b).kind() != pb::Buffer::OUTPUT) continue;
      if (buffer(b).index() >= ready.size()) reject("buffer {} is an output that the program lacks", b);
      if (ready[buffer(b).index()]) reject("buffer {} is a second buffer for one output", b);
      ready[buffer(b).index()] = buffers_[b].writer || buffer(b).max_bytes() == 0;
    }
    for (int i = 0; i < program_.outputs_size(); ++i) {
      if (!ready[i]) reject("no kernel writes output {}", quote(program_.outputs(i).name()));
    }
  }

  const pb::Program& program_;
  const pb::Plan& plan_;
  std::vector<Progress> stream_progress_;
  std::map<uint32_t, Progress> event_progress_;
  std::vector<BufferState> buffers_;
  std::map<uint64_t, Holding> holdings_;  // by their first byte
  std::vector<int> loop_starts_;
  std::map<uint32_t, int> last_of_group_;
};

}  // namespace

void verify_plan(const pb::Program& program) {
  if (program.plan().streams() > kMostStreams) reject("it has more than {} streams", kMostStreams);
  Replay(program).run();
}

}  // namespace preheat
