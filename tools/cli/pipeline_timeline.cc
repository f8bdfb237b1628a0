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
    const std::string mark = turn.is_backward ? "<" : "|";
    std::string text = mark + (has_chunks ? fmt::format("{}.", turn.chunk) : "") + std::to_string(turn.micro_batch);
    if (text.size() > width) text = mark;
    text.resize(width, turn.is_backward ? '-' : '=');
    line.replace(first, width, text);
  }
  return line;
}

// The parts that a micro-batch goes through, forward and then backward, are numbered in that order.
int64_t leg_of(const pb::Pipeline::Slot& slot, size_t stage, size_t stages, uint32_t chunks) {
  const auto part = static_cast<int64_t>(slot.chunk() * stages + stage);
  return slot.is_backward() ? static_cast<int64_t>(2 * stages * chunks) - 1 - part : part;
}

}  // namespace

std::optional<Timeline> predict_timeline(const std::vector<const pb::Pipeline*>& stages) {
  Timeline timeline = {.chunks = stages[0]->chunks(), .micro_batches = stages[0]->micro_batches()};
  timeline.stages.resize(stages.size());
  std::map<std::pair<uint32_t, int64_t>, double> ended_at;  // by micro-batch and leg
  double busy = 0;
  double makespan = 0;
  const auto take_turn = [&](size_t stage) {
    std::vector<Timeline::Turn>& turns = timeline.stages[stage];
    if (std::ssize(turns) == stages[stage]->slots_size()) return false;
    const pb::Pipeline::Slot& slot = stages[stage]->slots(static_cast<int>(turns.size()));
    const int64_t leg = leg_of(slot, stage, stages.size(), timeline.chunks);
    const auto before = ended_at.find({slot.micro_batch(), leg - 1});
    if (leg > 0 && before == ended_at.end()) return false;
    const double start = std::max(leg > 0 ? before->second : 0, turns.empty() ? 0 : turns.back().end);
    const double end = ended_at[{slot.micro_batch(), leg}] = start + static_cast<double>(slot.cost());
    turns.push_back({slot.chunk(), slot.micro_batch(), slot.is_backward(), start, end});
    busy += end - start;
    makespan = std::max(makespan, end);
    return true;
  };
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      while (take_turn(stage)) has_moved = true;
    }
  }
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    if (makespan == 0 || std::ssize(timeline.stages[stage]) != stages[stage]->slots_size()) return std::nullopt;
    for (Timeline::Turn& turn : timeline.stages[stage]) {
      turn.start /= makespan;
      turn.end /= makespan;
    }
  }
  timeline.idle_share = 1 - busy / makespan / static_cast<double>(stages.size());
  return timeline;
}

Json timeline_json(const Timeline& timeline) {
  const auto turn_json = [](const Timeline::Turn& turn) {
    return Json::object({{"chunk", turn.chunk},
                         {"micro_batch", turn.micro_batch},
                         {"backward", turn.is_backward},
                         {"start", turn.start},
                         {"end", turn.end}});
  };
  const auto stage_json = [&](const std::vector<Timeline::Turn>& turns) { return Json::array(turns, turn_json); };
  return Json::object({{"stages", timeline.stages.size()},
                       {"chunks", timeline.chunks},
                       {"micro_batches", timeline.micro_batches},
                       {"idle_share", timeline.idle_share},
                       {"timeline", Json::array(timeline.stages, stage_json)}});
}

void print_timeline(const Timeline& timeline) {
  const bool goes_back = std::ranges::any_of(timeline.stages[0], &Timeline::Turn::is_backward);
  fmt::print("\n  The pipeline by {}{}, {:.0f}% idle, by a rough model at the largest dims:\n",
             timeline.chunks > 1 ? "chunk and micro-batch" : "micro-batch", goes_back ? " (< is backward)" : "",
             100 * timeline.idle_share);
  std::vector<Row> rows;
  for (const std::vector<Timeline::Turn>& turns : timeline.stages)
    rows.push_back({fmt::format("stage {}", rows.size()), draw(turns, timeline.chunks > 1)});
  print_table(rows, "  ");
}

}  // namespace preheat::cli
