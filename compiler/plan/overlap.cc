// Orders the launches of a rank so that compute overlaps its collectives.
#include <algorithm>
#include <set>

#include "plan/dependencies.h"
#include "plan/plan.h"
#include "serialize/ranks.h"
#include "serialize/timing.h"

namespace preheat {
namespace {

// A rough link between two GPUs, in nanoseconds.
constexpr uint64_t kCollectiveTime = 10'000;
constexpr uint64_t kLinkBytesPerNanosecond = 200;

// The transfers between stages cut the launches into turns. Those are a pipeline's schedule, which decides how many
// activations are alive, so compute stays in its turn. A transfer may start one turn early.
class Orderer {
 public:
  Orderer(const pb::Program& program, bool moves_kernels)
      : program_(program), moves_kernels_(moves_kernels), group_free_at_(program.groups_size()) {
    const std::vector<std::vector<int>> dependencies = find_dependencies(program);
    tasks_.resize(dependencies.size());
    left_in_turn_ = {0};
    for (int i = 0; i < std::ssize(tasks_); ++i) {
      const bool opens_turn = crosses_stages(program, launch(i));
      if (opens_turn) left_in_turn_.push_back(0);
      ++left_in_turn_.back();
      tasks_[i].turn = static_cast<int>(left_in_turn_.size()) - 1;
      tasks_[i].first_turn = tasks_[i].turn - (opens_turn ? 1 : 0);
      tasks_[i].waits = static_cast<int>(dependencies[i].size());
      for (const int earlier : dependencies[i]) tasks_[earlier].followers.push_back(i);
      if (tasks_[i].waits == 0) make_ready(i);
    }
  }

  std::vector<int> run() && {
    while (order_.size() < tasks_.size()) {
      while (left_in_turn_[turn_] == 0) ++turn_;
      issue(next());
    }
    return std::move(order_);
  }

 private:
  struct Task {
    std::vector<int> followers;
    int waits = 0;
    int turn = 0;
    int first_turn = 0;
    uint64_t ready_at = 0;
  };

  const pb::Launch& launch(int i) const { return program_.plan().launches(i); }
  void make_ready(int i) { (collective_of(program_, launch(i)) != nullptr ? collectives_ : kernels_).insert(i); }

  // Any collective; else the first kernel that need not wait for one; else the kernel that waits least.
  int next() const {
    if (!collectives_.empty() && tasks_[*collectives_.begin()].first_turn <= turn_) return *collectives_.begin();
    int best = *kernels_.begin();
    for (const int i : kernels_) {
      if (!moves_kernels_ || tasks_[best].ready_at <= clock_ || tasks_[i].turn > turn_) break;
      if (tasks_[i].ready_at < tasks_[best].ready_at) best = i;
    }
    return best;
  }

  void issue(int i) {
    const pb::Collective* collective = collective_of(program_, launch(i));
    uint64_t& end = collective != nullptr ? group_free_at_[collective->group()] : clock_;
    const uint64_t start = std::max({end, clock_, tasks_[i].ready_at});
    end = start + (collective != nullptr ? kCollectiveTime + launch(i).bytes() / kLinkBytesPerNanosecond
                                         : launch_time(launch(i)));
    (collective != nullptr ? collectives_ : kernels_).erase(i);
    --left_in_turn_[tasks_[i].turn];
    order_.push_back(i);
    for (const int follower : tasks_[i].followers) {
      tasks_[follower].ready_at = std::max(tasks_[follower].ready_at, end);
      if (--tasks_[follower].waits == 0) make_ready(follower);
    }
  }

  const pb::Program& program_;
  const bool moves_kernels_;
  std::vector<Task> tasks_;
  std::vector<int> left_in_turn_;
  std::set<int> collectives_;  // that are ready
  std::set<int> kernels_;
  int turn_ = 0;
  uint64_t clock_ = 0;  // when the kernels so far end
  std::vector<uint64_t> group_free_at_;
  std::vector<int> order_;
};

}  // namespace

void overlap_collectives(pb::Program& program, bool moves_kernels) {
  reorder(*program.mutable_plan(), Orderer(program, moves_kernels).run());
}

}  // namespace preheat
