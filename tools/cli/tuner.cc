#include "cli/tuner.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/launcher.h"
#include "cli/building.h"
#include "cli/tensors.h"
#include "cli/timing_verdict.h"
#include "loader/model.h"

namespace preheat::cli {
namespace {

constexpr int kFewestPasses = 9;
// A small program gets more, for as long as a race has not taken this time.
constexpr int kMostPasses = 41;
constexpr std::chrono::seconds kRaceTime{2};

// Kernels that overlap would be charged for each other's time.
BuildJob on_one_stream(BuildJob job) {
  job.options.streams = 1;
  return job;
}

// A kernel's name is the digest of its source.
std::set<std::string> code_of(const TrialProgram& program, const std::string& key) {
  std::set<std::string> names;
  for (const uint32_t index : program.kernels.at(key).indices)
    names.insert(program.image.program.kernels(static_cast<int>(index)).name());
  return names;
}

std::vector<TensorView> run_once(Context& context, const TrialProgram& program, std::span<const TensorView> inputs) {
  return with_states(context.run(inputs), context, state_outputs_of(program.image.program));
}

}  // namespace

Tuner::Tuner(const Cache& cache, BuildJob job, const TunerOptions& options, BuildObserver& observer)
    : cache_(cache),
      job_(on_one_stream(std::move(job))),
      options_(options),
      observer_(observer),
      usual_(open_build_library().build_trial(cache, job_, {}, observer)),
      model_(load_image(usual_.image, options.device)) {}

std::map<std::string, pb::TuningResult> Tuner::tune(const std::vector<std::string>& keys,
                                                    std::span<const TensorView> inputs) {
  Context context(model_, {.threads = options_.threads});
  const std::vector<TensorView> expected = run_once(context, usual_, inputs);

  std::vector<Rival> rivals;
  for (size_t round = 1;; ++round) {
    Schedules schedules;
    for (const std::string& key : keys) {
      const std::vector<std::string>& offered = kernels().at(key).schedules;
      if (round < offered.size()) schedules[key] = offered[round];
    }
    if (schedules.empty()) break;
    add_rival(rivals, std::move(schedules), inputs, expected);
  }

  Samples usual = race("timing candidates", rivals, inputs);
  std::map<std::string, pb::TuningResult> results;
  Schedules leaders;
  for (const std::string& key : keys) {
    double best = median(usual[key]);
    if (best == 0) continue;
    results[key].set_schedule(kernels().at(key).schedules[0]);
    results[key].set_default_ms(best);
    results[key].set_best_ms(best);
    for (Rival& rival : rivals) {
      if (!rival.schedules.contains(key) || median(rival.samples[key]) >= best) continue;
      best = median(rival.samples[key]);
      leaders[key] = rival.schedules[key];
    }
  }

  // The least of several noisy times is too low, so the leaders must win again, together and on new samples.
  rivals.clear();
  if (!leaders.empty()) add_rival(rivals, std::move(leaders), inputs, expected);
  if (rivals.empty()) return results;
  usual = race("timing the best again", rivals, inputs);
  Rival& finalist = rivals[0];
  for (const auto& [key, schedule] : finalist.schedules) {
    if (!is_clearly_faster(finalist.samples[key], usual[key])) continue;
    results[key].set_schedule(schedule);
    results[key].set_default_ms(median(usual[key]));
    results[key].set_best_ms(median(finalist.samples[key]));
  }
  return results;
}

void Tuner::add_rival(std::vector<Rival>& rivals, Schedules schedules, std::span<const TensorView> inputs,
                      std::span<const TensorView> expected) {
  const BuildLibrary& library = open_build_library();
  job_.options.tuning = {{to_string(job_.targets.at(0)), schedules}};
  TrialProgram program = library.build_trial(cache_, job_, usual_.image.weight_packs, observer_);
  std::erase_if(schedules, [&](const auto& one) { return code_of(program, one.first) == code_of(usual_, one.first); });
  if (schedules.empty()) return;

  observer_.progress("checking candidates", 0, 0);
  Context context(load_image(program.image, options_.device), {.threads = options_.threads});
  const std::vector<TensorView> outputs = run_once(context, program, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const double error = library.relative_error(outputs[i], expected[i]);
    if (error <= usual_.tolerance) continue;
    return observer_.warn(fmt::format(
        "leaving out a round of candidates, such as {} for {}: the output {} differs from the default's by {:.2g}",
        quote(schedules.begin()->second), quote(schedules.begin()->first), quote(outputs[i].name), error));
  }
  rivals.push_back({std::move(schedules), std::move(program)});
}

// It is loaded each time, since a GPU may not have room for the weights of every rival.
void Tuner::sample(const TrialProgram& program, std::span<const TensorView> inputs, Samples& samples) const {
  Phases unused;
  const auto loaded = load_impl(program.image, options_.device, kDefaultRankTimeout, unused);
  std::vector<double> milliseconds(program.image.program.kernels_size());
  for (const LaunchTime& time : trace_run(*loaded, options_.threads, inputs))
    milliseconds[time.launch->kernel()] += (time.end - time.start) / 1000;
  for (const auto& [key, kernel] : program.kernels) {
    double& total = samples[key].emplace_back();
    for (const uint32_t index : kernel.indices) total += milliseconds[index];
  }
}

// Each pass times every program once, so that a slow moment of the machine falls on them alike. They take turns to be
// first.
Tuner::Samples Tuner::race(std::string_view stage, std::vector<Rival>& rivals,
                           std::span<const TensorView> inputs) const {
  Samples usual;
  const auto end = std::chrono::steady_clock::now() + kRaceTime;
  for (size_t pass = 0; pass < kFewestPasses || (pass < kMostPasses && std::chrono::steady_clock::now() < end);
       ++pass) {
    for (size_t turn = 0; turn <= rivals.size(); ++turn) {
      observer_.progress(fmt::format("{}, pass {}:", stage, pass + 1), turn, rivals.size() + 1);
      const size_t next = (turn + pass) % (rivals.size() + 1);
      if (next == rivals.size()) {
        sample(usual_, inputs, usual);
      } else {
        sample(rivals[next].program, inputs, rivals[next].samples);
      }
    }
  }
  return usual;
}

}  // namespace preheat::cli
