// Plays all the ranks of a job against each other, with every collective blocking until its peers have come to it. Real
// streams and transports wait less than that, so what ends here ends on them. It uses nothing of the planners.
#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/expr.h"
#include "plan/plan.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

using Kind = pb::Collective::Kind;

template <typename... Args>
[[noreturn]] void reject_ranks(fmt::format_string<Args...> message, Args&&... args) {
  fail(ErrorKind::corrupt, "the ranks' plans do not fit together: {}",
       fmt::format(message, std::forward<Args>(args)...));
}

// One rank's part in a collective. Sizes are over dims that all ranks number alike.
struct Call {
  int launch = 0;
  const pb::Kernel* kernel = nullptr;
  std::vector<int> group;
  Expr condition;
  std::vector<Expr> scalars;

  Kind kind() const { return kernel->collective().kind(); }
  int peer() const { return static_cast<int>(scalars[kPeerScalar].constant_term()); }
};

class Rank {
 public:
  Rank(const pb::Program& program, int rank, std::map<std::string, int>& dim_numbers)
      : program_(program), mesh_(mesh_of(program)), rank_(rank), dim_numbers_(dim_numbers) {
    move_to(0);
  }

  const pb::Program& program() const { return program_; }
  // Nothing once it has finished.
  const std::optional<Call>& call() const { return call_; }
  void advance() { move_to(call_->launch + 1); }

  std::string describe() const {
    if (!call_) return fmt::format("rank {} has finished", rank_);
    return fmt::format("rank {} is at {} (launch {}, over {})", rank_, quote(call_->kernel->name()), call_->launch,
                       mesh_.name_of(call_->group));
  }

 private:
  void move_to(int first) {
    call_.reset();
    for (int i = first; i < program_.plan().launches_size() && !call_; ++i) {
      const pb::Launch& launch = program_.plan().launches(i);
      const pb::Kernel& kernel = program_.kernels(static_cast<int>(launch.kernel()));
      if (!kernel.has_collective()) continue;
      call_ = {i, &kernel, axes_of_group(program_, kernel.collective().group()), expr(launch.grid_exprs(0))};
      for (const uint32_t scalar : launch.scalar_exprs()) call_->scalars.push_back(expr(scalar));
      check(*call_);
      if (call_->condition == 0) call_.reset();
    }
  }

  void check(const Call& call) const {
    const std::optional<int64_t> peer = call.scalars[kPeerScalar].as_constant();
    if (!peer || *peer < 0 || *peer >= mesh_.group_size(call.group))
      reject_ranks("{}, whose peer is not in its group", describe());
    const bool is_root = call.kind() == pb::Collective::BROADCAST && *peer == mesh_.position_in(call.group, rank_);
    if (is_root && call.kernel->parameters().rbegin()->written())
      reject_ranks("{} as its root, with nothing to give", describe());
    int loops = 0;
    for (const pb::HostStep& step : program_.plan().steps()) {
      if (step.launches() > call.launch || step.kind() == pb::HostStep::MEASURE) continue;
      loops += step.kind() == pb::HostStep::LOOP ? 1 : -1;
    }
    if (loops > 0 && mesh_.crosses_stages(call.group))
      reject_ranks("{}, in a loop that other stages do not have", describe());
  }

  Expr expr(int64_t index) {
    if (const auto found = exprs_.find(index); found != exprs_.end()) return found->second;
    const pb::Expr& e = program_.exprs(static_cast<int>(index));
    const auto make = [&]() -> Expr {
      switch (e.op()) {
        case pb::Expr::CONSTANT: return e.a();
        case pb::Expr::DIM: return dim(program_.dims(static_cast<int>(e.a())));
        case pb::Expr::ADD: return expr(e.a()) + expr(e.b());
        case pb::Expr::MUL: return expr(e.a()) * expr(e.b());
        case pb::Expr::FLOOR_DIV: return floor_div(expr(e.a()), expr(e.b()));
        default: return min(expr(e.a()), expr(e.b()));
      }
    };
    return exprs_[index] = make();
  }

  Expr dim(const pb::Dim& dim) {
    if (dim.has_mesh_axis()) return mesh_.coordinate(rank_, static_cast<int>(dim.mesh_axis()));
    return Expr::dim(dim_numbers_.try_emplace(dim.name(), dim_numbers_.size()).first->second, {dim.min(), dim.max()});
  }

  const pb::Program& program_;
  const Mesh mesh_;
  const int rank_;
  std::map<std::string, int>& dim_numbers_;
  std::map<int64_t, Expr> exprs_;
  std::optional<Call> call_;
};

class Play {
 public:
  explicit Play(std::span<const pb::Program> programs) : mesh_(mesh_of(programs[0])) {
    const auto stages = std::ranges::find(mesh_.axes, true, &MeshAxis::is_stages);
    const bool is_by_rank = std::ssize(programs) == mesh_.ranks();
    if (!is_by_rank && std::ssize(programs) != (stages == mesh_.axes.end() ? 1 : stages->size)) {
      reject_ranks("there are {} of them for the mesh {}", programs.size(), to_string(mesh_));
    }
    for (const pb::Program& program : programs) {
      if (mesh_of(program) != mesh_)
        reject_ranks("they have the meshes {} and {}", to_string(mesh_), to_string(mesh_of(program)));
    }
    for (int rank = 0; rank < mesh_.ranks(); ++rank) {
      const int stage = programs.size() == 1 || is_by_rank
                            ? 0
                            : mesh_.coordinate(rank, static_cast<int>(stages - mesh_.axes.begin()));
      ranks_.emplace_back(programs[is_by_rank ? rank : stage], rank, dim_numbers_);
    }
  }

  void run() {
    for (int rank = 0; rank < mesh_.ranks(); ++rank) arrived_.push_back(rank);
    while (!arrived_.empty()) {
      const int rank = arrived_.back();
      arrived_.pop_back();
      arrive(rank);
    }
    const auto stuck = std::ranges::find_if(ranks_, [](const Rank& rank) { return rank.call().has_value(); });
    if (stuck != ranks_.end()) reject_deadlock(static_cast<int>(stuck - ranks_.begin()));
    check_groups();
  }

 private:
  // The group's axes, and the ranks that meet, rising. A whole group goes by its first member alone.
  using Meeting = std::pair<std::vector<int>, std::vector<int>>;

  static bool is_pairwise(const Call& call) { return call.kind() >= pb::Collective::SEND; }

  std::vector<int> parties_of(int rank) const {
    const Call& call = *ranks_[rank].call();
    if (is_pairwise(call)) {
      const int peer = mesh_.member(call.group, rank, call.peer());
      return {std::min(rank, peer), std::max(rank, peer)};
    }
    std::vector<int> members(mesh_.group_size(call.group));
    for (int i = 0; i < std::ssize(members); ++i) members[i] = mesh_.member(call.group, rank, i);
    return members;
  }

  Meeting meeting_of(int rank) const {
    const Call& call = *ranks_[rank].call();
    return {call.group, is_pairwise(call) ? parties_of(rank) : std::vector{mesh_.member(call.group, rank, 0)}};
  }

  void arrive(int rank) {
    if (!ranks_[rank].call()) return;
    const Call& call = *ranks_[rank].call();
    const auto meeting = waiting_.try_emplace(meeting_of(rank)).first;
    meeting->second.push_back(rank);
    require_match(ranks_[meeting->second[0]], ranks_[rank]);
    if (std::ssize(meeting->second) < (is_pairwise(call) ? 2 : mesh_.group_size(call.group))) return;
    for (const int party : meeting->second) {
      ranks_[party].advance();
      arrived_.push_back(party);
    }
    waiting_.erase(meeting);
  }

  static void require_match(const Rank& first, const Rank& second) {
    if (&first == &second) return;
    const Call& a = *first.call();
    const Call& b = *second.call();
    const auto require = [&](bool holds, std::string_view otherwise) {
      if (!holds) reject_ranks("{} and {}, which {}", first.describe(), second.describe(), otherwise);
    };
    const auto are_equal = [](const Expr& x, const Expr& y) { return is_equal(x, y) == Answer::yes; };
    if (is_pairwise(a)) require(a.kind() != b.kind(), "is a deadlock, since each waits for the other");
    if (!is_pairwise(a)) require(a.kind() == b.kind() && a.peer() == b.peer(), "differ in kind or root");
    require(a.kernel->collective().reduction() == b.kernel->collective().reduction(), "differ in reduction");
    require(a.kernel->parameters(0).dtype() == b.kernel->parameters(0).dtype(), "differ in dtype");
    require(a.scalars[kTagScalar] == b.scalars[kTagScalar], "differ in tag, so their order differs");
    require(are_equal(a.condition, b.condition), "do not run under one condition");
    require(std::ranges::equal(std::span(a.scalars).subspan(kFirstCountScalar),
                               std::span(b.scalars).subspan(kFirstCountScalar), are_equal),
            "differ in size");
  }

  // Follows who waits for whom, until that comes round or reaches a rank that has finished.
  [[noreturn]] void reject_deadlock(int rank) const {
    std::string chain = ranks_[rank].describe();
    for (std::set<int> seen; ranks_[rank].call() && seen.insert(rank).second;) {
      const std::vector<int>& present = waiting_.at(meeting_of(rank));
      const std::vector<int> parties = parties_of(rank);
      const auto absent = std::ranges::find_if(parties, [&](int one) { return std::ranges::count(present, one) == 0; });
      if (absent != parties.end()) rank = *absent;
      chain += seen.contains(rank) ? fmt::format(" and waits for rank {}", rank)
                                   : fmt::format(" and waits for rank {}; {}", rank, ranks_[rank].describe());
    }
    reject_ranks("a deadlock: {}", chain);
  }

  // All the members of a group open it together, even one that only some of them send in.
  void check_groups() const {
    std::map<Meeting, int> openers;
    for (int rank = 0; rank < mesh_.ranks(); ++rank) {
      for (int i = 0; i < ranks_[rank].program().groups_size(); ++i) {
        const std::vector<int> axes = axes_of_group(ranks_[rank].program(), i);
        ++openers[{axes, {mesh_.member(axes, rank, 0)}}];
      }
    }
    for (const auto& [group, count] : openers) {
      if (count != mesh_.group_size(group.first))
        reject_ranks("only some ranks have the group {}", mesh_.name_of(group.first));
    }
  }

  const Mesh mesh_;
  std::map<std::string, int> dim_numbers_;
  std::vector<Rank> ranks_;
  std::vector<int> arrived_;  // at a call, or at their end, and not yet looked at
  std::map<Meeting, std::vector<int>> waiting_;
};

}  // namespace

void verify_ranks(std::span<const pb::Program> programs) { Play(programs).run(); }

}  // namespace preheat
