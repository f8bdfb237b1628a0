// Groups the host kernels of a CUDA program, since each crossing waits for the GPU.
#include <algorithm>
#include <map>
#include <numeric>

#include "plan/dependencies.h"
#include "plan/plan.h"

namespace preheat {
namespace {

const pb::Kernel& kernel_of(const pb::Program& program, int launch) {
  return program.kernels(static_cast<int>(program.plan().launches(launch).kernel()));
}

// The two devices take turns, the GPU the even ones. A launch runs in its device's first turn that is not before any
// of those that it follows, so there are no more turns than the longest chain of crossings needs.
std::vector<int> find_turns(const pb::Program& program) {
  const pb::Plan& plan = program.plan();
  const std::vector<std::vector<int>> dependencies = find_dependencies(program);
  std::vector<int> turns;
  int first_of_stretch = 0;
  int last = 0;
  auto step = plan.steps().begin();
  for (int i = 0; i < plan.launches_size(); ++i) {
    for (; step != plan.steps().end() && step->launches() <= i; ++step) first_of_stretch = last + 2 - last % 2;
    int turn = first_of_stretch;
    for (const int earlier : dependencies[i]) turn = std::max(turn, turns[earlier]);
    // What the host is about to measure is written last, so that nothing overwrites it.
    const bool is_measured =
        step != plan.steps().end() && step->launches() == i + 1 && step->kind() == pb::HostStep::MEASURE;
    if (is_measured) turn = std::max(turn, last);
    if ((turn % 2 == 1) != kernel_of(program, i).on_host()) ++turn;
    turns.push_back(turn);
    last = std::max(last, turn);
  }
  return turns;
}

std::vector<int> find_last_uses(const pb::Plan& plan) {
  std::vector<int> uses(plan.buffers_size());
  for (int i = 0; i < plan.launches_size(); ++i) {
    for (const uint32_t buffer : plan.launches(i).buffers()) uses[buffer] = i;
  }
  return uses;
}

// No host kernel writes what a loop carries, so what no later launch uses is not needed in the next trip either.
void list_copies(const pb::Program& program, const std::vector<int>& last_uses, pb::Segment& segment) {
  std::map<uint32_t, bool> is_written;
  for (auto i = static_cast<int>(segment.first()); i < segment.end(); ++i) {
    const pb::Launch& launch = program.plan().launches(i);
    for (int p = 0; p < launch.buffers_size(); ++p) {
      const uint32_t buffer = launch.buffers(p);
      const pb::Buffer::Kind kind = program.plan().buffers(static_cast<int>(buffer)).kind();
      if (kind == pb::Buffer::INPUT || kind == pb::Buffer::WEIGHT) continue;
      const pb::Parameter& parameter = kernel_of(program, i).parameters(p);
      if (!is_written.contains(buffer) && (!parameter.written() || parameter.updated())) segment.add_downloads(buffer);
      is_written[buffer] |= parameter.written();
    }
  }
  for (const auto& [buffer, written] : is_written) {
    const bool is_private = program.plan().buffers(static_cast<int>(buffer)).kind() == pb::Buffer::ARENA &&
                            last_uses[buffer] < segment.end();
    if (written && !is_private) segment.add_uploads(buffer);
  }
}

}  // namespace

void plan_segments(pb::Program& program) {
  pb::Plan& plan = *program.mutable_plan();
  const std::vector<int> turns = find_turns(program);
  std::vector<int> order(turns.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return turns[i]; });
  reorder(plan, order);

  for (int i = 0; i < plan.launches_size(); ++i) {
    if (turns[order[i]] % 2 == 0) continue;
    if (i == 0 || turns[order[i - 1]] != turns[order[i]]) plan.add_segments()->set_first(i);
    plan.mutable_segments()->rbegin()->set_end(i + 1);
  }
  const std::vector<int> last_uses = find_last_uses(plan);
  for (pb::Segment& segment : *plan.mutable_segments()) list_copies(program, last_uses, segment);
}

}  // namespace preheat
