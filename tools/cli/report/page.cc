#include <fmt/format.h>

#include <map>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "cache/image.h"
#include "cache/store.h"
#include "cli/report/report.h"
#include "cli/trace_file.h"
#include "cli/variant_facts.h"
#include "cuda/gpu.h"
#include "serialize/timing.h"
#include "serialize/validate.h"

namespace preheat::cli {
namespace {

constexpr std::string_view kPage =
#include "page.html.inc"
    ;
constexpr std::string_view kStyle =
#include "page.css.inc"
    ;
constexpr std::string_view kCharts =
#include "charts.js.inc"
    ;
constexpr std::string_view kRanks =
#include "ranks.js.inc"
    ;
constexpr std::string_view kScript =
#include "page.js.inc"
    ;

// For each launch, what `inspect --json` lacks.
Json schedule_json(const pb::Plan& plan) {
  const std::vector<uint64_t> ends = predict_ends(plan);
  Json schedule = Json::array();
  for (int i = 0; i < plan.launches_size(); ++i) {
    const pb::Launch& launch = plan.launches(i);
    schedule.append(Json::object({{"kernel", launch.kernel()},
                                  {"waits", Json::array(launch.wait_events())},
                                  {"records", launch.has_record_event() ? Json(launch.record_event()) : Json()},
                                  {"start", static_cast<double>(ends[i] - launch_time(launch)) / 1e3},
                                  {"end", static_cast<double>(ends[i]) / 1e3}}));
  }
  return schedule;
}

// With the launches that use each buffer, in order. On several streams, the last of them need not end last.
Json arena_json(const pb::Plan& plan) {
  std::map<uint32_t, std::set<int>> users;
  for (int i = 0; i < plan.launches_size(); ++i) {
    for (const uint32_t index : plan.launches(i).buffers()) {
      const pb::Buffer& buffer = plan.buffers(static_cast<int>(index));
      if (buffer.kind() == pb::Buffer::ARENA && buffer.max_bytes() > 0) users[index].insert(i);
    }
  }
  // What comes into a loop from before it is needed until the loop's end.
  std::vector<int> starts;
  for (const pb::HostStep& step : plan.steps()) {
    const auto at = static_cast<int>(step.launches());
    if (step.kind() == pb::HostStep::LOOP) starts.push_back(at);
    if (step.kind() != pb::HostStep::REPEAT) continue;
    for (auto& [buffer, launches] : users) {
      if (*launches.begin() < starts.back() && *launches.rbegin() >= starts.back()) launches.insert(at - 1);
    }
    starts.pop_back();
  }
  return Json::array(users, [&](const auto& used) {
    const pb::Buffer& buffer = plan.buffers(static_cast<int>(used.first));
    return Json::object(
        {{"offset", buffer.offset()}, {"bytes", buffer.max_bytes()}, {"users", Json::array(used.second)}});
  });
}

Json trace_json(const Trace& trace, const pb::Plan& plan, const std::string& path) {
  const auto slice_json = [&](const Trace::Slice& slice) {
    if (slice.launch < 0 || slice.launch >= plan.launches_size() || !(slice.duration >= 0))
      fail(ErrorKind::invalid, "the trace {} has a launch that the program lacks; make it again", quote(path));
    return Json::object({{"launch", slice.launch}, {"start", slice.start}, {"end", slice.start + slice.duration}});
  };
  return Json::object({{"description", trace.description}, {"slices", Json::array(trace.slices, slice_json)}});
}

// Inside a script element, only a < could end the element or open a comment.
std::string as_script_text(const Json& json) {
  std::string text;
  for (const char c : json.text()) c == '<' ? text += "\\u003c" : text += c;
  return text;
}

}  // namespace

void write_report(const std::string& path, const std::string& title, std::span<const StoredVariant> variants,
                  const std::string& trace_path) {
  const std::optional<Trace> trace = trace_path.empty() ? std::nullopt : std::optional(read_trace(trace_path));
  if (trace && std::ranges::count(variants, trace->variant, &StoredVariant::digest) == 0) {
    fail(ErrorKind::invalid, "the trace {} is of another variant, {}; inspect that one, or trace this one",
         quote(trace_path), trace->variant.empty() ? "which was not stored" : printable(abbreviate(trace->variant)));
  }
  // The page shows one program at a time, so each stage is an item.
  Json items = Json::array();
  for (const StoredVariant& stored : variants) {
    const StagePrograms stages = read_stages(stored);
    for (const auto& [stage, program] : stages) {
      validate_program(program);
      Json json = program_json(stored, program);
      if (stage == stages.begin()->first) add_ranks(json, stored.variant, stages);
      const auto driver = static_cast<int>(program.min_driver_version());
      const bool is_traced = trace && trace->variant == stored.digest && stage == 0;
      json.set("stage", stored.variant.request().parallelism().stages() > 1 ? Json(stage) : Json());
      json.set("driver", driver > 0 ? Json(describe_driver(driver)) : Json());
      json.set("schedule", schedule_json(program.plan()));
      json.set("buffers", arena_json(program.plan()));
      json.set("trace", is_traced ? trace_json(*trace, program.plan(), trace_path) : Json());
      items.append(json);
    }
  }
  const std::string data = as_script_text(Json::object({{"title", title}, {"variants", items}}));
  try {
    write_file(user_file_system(), path,
               fmt::format(fmt::runtime(kPage), fmt::arg("style", kStyle), fmt::arg("data", data),
                           fmt::arg("charts", kCharts), fmt::arg("ranks", kRanks), fmt::arg("script", kScript)));
  } catch (const FileError& error) {
    fail(ErrorKind::invalid, "{}; give --html a file that can be written", error.what());
  }
}

}  // namespace preheat::cli
