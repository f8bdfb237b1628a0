#include <set>

#include "serialize/exprs.h"
#include "serialize/validation.h"

namespace preheat::validation {
namespace {

void validate_measure(const pb::Plan& plan, const pb::HostStep& measure, uint32_t first_launch) {
  require(
      measure.launches() > first_launch &&
          std::ranges::count(plan.launches(static_cast<int>(measure.launches() - 1)).buffers(), measure.buffer()) > 0,
      "a measure's buffer is not the last one written");
  const pb::Buffer& buffer = plan.buffers(static_cast<int>(measure.buffer()));
  require(buffer.kind() == pb::Buffer::ARENA && buffer.max_bytes() == sizeof(int64_t), "a measure's buffer is no i64");
}

void validate_steps(const pb::Program& program) {
  const pb::Plan& plan = program.plan();
  const std::vector<int> stages = stages_of_exprs(program);
  const auto are_known = [&](const Indices& exprs, int stage) {
    return std::ranges::all_of(exprs, [&](uint32_t expr) { return stages[expr] <= stage; });
  };
  for (const pb::Tensor& input : program.inputs())
    require(are_known(input.shape_exprs(), 0), "an input's size is measured");
  uint32_t next = 0;
  int open_loops = 0;
  for (int stage = 0; stage < plan.steps_size(); ++stage) {
    const pb::HostStep& step = plan.steps(stage);
    require(pb::HostStep::Kind_IsValid(step.kind()), "a step is of an unknown kind");
    require(step.dim() + int64_t{plan.steps_size()} == program.dims_size() + stage, "a step has the wrong dim");
    require(step.launches() >= next && step.launches() <= plan.launches_size(), "a step is out of order");
    if (step.kind() == pb::HostStep::MEASURE) {
      validate_measure(plan, step, next);
    } else {
      require(step.condition_expr() < stages.size() && stages[step.condition_expr()] <= stage,
              "a loop's condition is not known");
      open_loops += step.kind() == pb::HostStep::LOOP ? 1 : -1;
      require(open_loops >= 0, "a loop has no start");
    }
    for (; next < step.launches(); ++next) {
      const pb::Launch& launch = plan.launches(static_cast<int>(next));
      require(are_known(launch.grid_exprs(), stage) && are_known(launch.scalar_exprs(), stage),
              "a launch uses a dim before it is set");
    }
  }
  require(open_loops == 0, "a loop has no end");
}

void validate_segment(const pb::Plan& plan, const pb::Segment& segment) {
  const auto step = std::upper_bound(plan.steps().begin(), plan.steps().end(), segment.first(),
                                     [](uint32_t launch, const pb::HostStep& one) { return launch < one.launches(); });
  require(step == plan.steps().end() || step->launches() >= segment.end(), "a step lies within a segment");
  std::set<uint32_t> copied;
  for (auto i = static_cast<int>(segment.first()); i < segment.end(); ++i) {
    for (const uint32_t index : plan.launches(i).buffers()) {
      const pb::Buffer& buffer = plan.buffers(static_cast<int>(index));
      if (buffer.kind() == pb::Buffer::INPUT || buffer.kind() == pb::Buffer::WEIGHT) continue;
      require(buffer.has_bytes_expr(), "a segment's buffer has no size");
      copied.insert(index);
    }
  }
  for (const Indices* copies : {&segment.downloads(), &segment.uploads()}) {
    require(std::ranges::all_of(*copies, [&](uint32_t buffer) { return copied.contains(buffer); }),
            "a segment copies a buffer that it does not use");
  }
}

void validate_segments(const pb::Program& program, uint64_t code_bytes) {
  const pb::Plan& plan = program.plan();
  const bool has_host = !program.host_target().empty();
  require(has_host ? program.host_target().starts_with("cpu:") && program.target().starts_with("cuda:") &&
                         program.host_code_offset() <= code_bytes
                   : program.host_code_offset() == 0 && std::ranges::none_of(program.kernels(), &pb::Kernel::on_host),
          "its host code is not there");
  std::vector<bool> in_segment(plan.launches_size());
  uint32_t next = 0;
  for (const pb::Segment& segment : plan.segments()) {
    require(segment.first() >= next && segment.first() < segment.end() && segment.end() <= in_segment.size(),
            "a segment is out of order");
    next = segment.end();
    std::fill(in_segment.begin() + segment.first(), in_segment.begin() + next, true);
    validate_segment(plan, segment);
  }
  for (int i = 0; i < plan.launches_size(); ++i) {
    require(in_segment[i] == program.kernels(static_cast<int>(plan.launches(i).kernel())).on_host(),
            "a segment does not hold just the host's launches");
  }
}

}  // namespace

void validate_host_work(const pb::Program& program, uint64_t code_bytes) {
  const pb::Plan& plan = program.plan();
  require((plan.steps().empty() && plan.segments().empty()) || (plan.streams() == 1 && plan.events() == 0),
          "a plan that has work for the host has several streams");
  if (!plan.steps().empty()) validate_steps(program);
  validate_segments(program, code_bytes);
}

}  // namespace preheat::validation
