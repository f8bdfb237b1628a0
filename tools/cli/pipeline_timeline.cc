#include "cli/pipeline_timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "cli/text.h"

namespace preheat::cli {
namespace {

constexpr int kColumns = 96;

// Each turn is its name as far as that fits, and a dot is idle time.
std::string draw(const std::vector<Timeline::Turn>& turns, bool has_chunks) {
  std::string line(kColumns, '.');
  for (const Timeline::Turn& turn : turns) {
    const auto first = static_cast<size_t>(std::lround(turn.start * kColumns));
    const size_t width = std::lround(turn.end * kColumns) - first;
    std::string text =
        has_chunks ? fmt::format("|{}.{}", turn.chunk, turn.micro_batch) : fmt::format("|{}", turn.micro_batch);
    if (text.size() > width) text = "|";
    text.resize(width, '=');
    line.replace(first, width, text);
  }
  return line;
}

}  // namespace

std::optional<Timeline> predict_timeline(const std::vector<const pb::Pipeline*>& stages) {
  const pb::Pipeline& first = *stages[0];
  const auto is_same_turn = [](const pb::Pipeline::Slot& a, const pb::Pipeline::Slot& b) {
    return a.chunk() == b.chunk() && a.micro_batch() == b.micro_batch() && !a.is_backward();
  };
  for (const pb::Pipeline* stage : stages) {
    if (!std::ranges::equal(stage->slots(), first.slots(), is_same_turn)) return std::nullopt;
  }
  Timeline timeline = {.chunks = first.chunks(), .micro_batches = first.micro_batches()};
  timeline.stages.resize(stages.size());
  std::map<uint32_t, double> ready_at;  // of each micro-batch, for its next part
  double busy = 0;
  double makespan = 0;
  for (int turn = 0; turn < first.slots_size(); ++turn) {
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      const pb::Pipeline::Slot& slot = stages[stage]->slots(turn);
      double& ready = ready_at[slot.micro_batch()];
      const double start = std::max(ready, turn == 0 ? 0 : timeline.stages[stage].back().end);
      ready = start + static_cast<double>(slot.cost());
      timeline.stages[stage].push_back({slot.chunk(), slot.micro_batch(), start, ready});
      busy += ready - start;
      makespan = std::max(makespan, ready);
    }
  }
  if (makespan == 0) return std::nullopt;
  for (std::vector<Timeline::Turn>& turns : timeline.stages) {
    for (Timeline::Turn& turn : turns)
      turn = {turn.chunk, turn.micro_batch, turn.start / makespan, turn.end / makespan};
  }
  timeline.idle_share = 1 - busy / makespan / static_cast<double>(stages.size());
  return timeline;
}

Json timeline_json(const Timeline& timeline) {
  const auto turn_json = [](const Timeline::Turn& turn) {
    return Json::object(
        {{"chunk", turn.chunk}, {"micro_batch", turn.micro_batch}, {"start", turn.start}, {"end", turn.end}});
  };
  const auto stage_json = [&](const std::vector<Timeline::Turn>& turns) { return Json::array(turns, turn_json); };
  return Json::object({{"stages", timeline.stages.size()},
                       {"chunks", timeline.chunks},
                       {"micro_batches", timeline.micro_batches},
                       {"idle_share", timeline.idle_share},
                       {"timeline", Json::array(timeline.stages, stage_json)}});
}

void print_timeline(const Timeline& timeline) {
  fmt::print("\n  The pipeline by {}, {:.0f}% idle, by a rough model at the largest dims:\n",
             timeline.chunks > 1 ? "chunk and micro-batch" : "micro-batch", 100 * timeline.idle_share);
  std::vector<Row> rows;
  for (const std::vector<Timeline::Turn>& turns : timeline.stages)
    rows.push_back({fmt::format("stage {}", rows.size()), draw(turns, timeline.chunks > 1)});
  print_table(rows, "  ");
}

}  // namespace preheat::cli
