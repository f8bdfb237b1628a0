#include "cli/plan_facts.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "cli/text.h"

namespace preheat::cli {
namespace {

constexpr size_t kNamesShown = 5;

}  // namespace

std::vector<std::string> nodes_of(const pb::Program& program, const pb::Launch& launch) {
  std::vector<std::string> nodes;
  for (const uint32_t origin : launch.origins()) nodes.push_back(program.origins(static_cast<int>(origin)));
  return nodes;
}

std::vector<std::string> nodes_of(const pb::Program& program, uint32_t first, uint32_t end) {
  std::set<uint32_t> origins;
  for (auto i = static_cast<int>(first); i < end; ++i)
    origins.insert(program.plan().launches(i).origins().begin(), program.plan().launches(i).origins().end());
  std::vector<std::string> nodes;
  for (const uint32_t origin : origins) nodes.push_back(program.origins(static_cast<int>(origin)));
  return nodes;
}

Json states_json(const pb::Program& program) {
  return Json::array(program.states(), [&](const pb::State& state) {
    return Json::object({{"output", program.outputs(static_cast<int>(state.output())).name()},
                         {"input", program.inputs(static_cast<int>(state.input())).name()},
                         {"in_place", !state.is_copied()}});
  });
}

Json loops_json(const pb::Program& program) {
  std::vector<Json> loops;
  std::vector<uint32_t> starts;
  for (const pb::HostStep& step : program.plan().steps()) {
    if (step.kind() == pb::HostStep::LOOP) starts.push_back(step.launches());
    if (step.kind() != pb::HostStep::REPEAT) continue;
    loops.push_back(Json::object({{"first_launch", starts.back()},
                                  {"launches", step.launches() - starts.back()},
                                  {"max_trips", program.dims(static_cast<int>(step.dim())).max()}}));
    starts.pop_back();
  }
  return Json::array(loops);
}

Json segments_json(const pb::Program& program) {
  return Json::array(program.plan().segments(), [&](const pb::Segment& segment) {
    return Json::object({{"nodes", Json::array(nodes_of(program, segment.first(), segment.end()))},
                         {"downloads", segment.downloads_size()},
                         {"uploads", segment.uploads_size()}});
  });
}

std::vector<std::string> costs_of(const pb::Program& program) {
  std::vector<std::string> costs;
  std::vector<std::string> on_host;
  for (const pb::Segment& segment : program.plan().segments()) {
    for (std::string& node : nodes_of(program, segment.first(), segment.end())) on_host.push_back(std::move(node));
  }
  if (!program.plan().segments().empty()) {
    costs.push_back(fmt::format("{} runs {} on the CPU, in {}, as a custom operator has no CUDA source",
                                printable(program.target()), list_names(on_host, kNamesShown),
                                count_of(program.plan().segments_size(), "segment")));
  }
  std::vector<std::string> copied;
  for (const pb::State& state : program.states()) {
    const pb::Tensor& output = program.outputs(static_cast<int>(state.output()));
    const pb::Tensor& input = program.inputs(static_cast<int>(state.input()));
    if (state.is_copied() && !std::ranges::equal(input.shape_exprs(), output.shape_exprs()))
      copied.push_back(output.name());
  }
  if (!copied.empty()) {
    const char* cause = program.pipeline().micro_batches() > 1 ? "micro-batches cannot append to it in place"
                                                               : "the model does not just append to it";
    costs.push_back(fmt::format("{} rewrites all of {} in each run, as {}", printable(program.target()),
                                list_names(copied, kNamesShown), cause));
  }
  return costs;
}

}  // namespace preheat::cli
