#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "cli/building.h"
#include "cli/options.h"
#include "cli/stores.h"
#include "cli/tensors.h"
#include "cli/text.h"
#include "cli/tuner.h"
#include "cli/tuning_file.h"
#include "cpu/usable_cpus.h"
#include "cuda/gpu.h"

namespace preheat::cli {
namespace {

struct TunedMachine {
  Target target;
  std::string device;  // its kind: "NVIDIA H100 PCIe", "AMD EPYC 9654, 8 threads"
};

struct Tuned {
  std::map<std::string, TunableKernel> kernels;
  std::map<std::string, pb::TuningResult> results;  // by kernel
  std::set<std::string> reused;
};

// ARM's CPUs give no name, only a number.
std::string cpu_name() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    const size_t colon = line.find(": ");
    if (colon == std::string::npos) continue;
    if (line.starts_with("model name")) return line.substr(colon + 2);
    if (line.starts_with("CPU part")) return "CPU part " + line.substr(colon + 2);
  }
  return "a CPU";
}

TunedMachine find_machine(const Arguments& arguments) {
  const TargetChoice choice = single_target(arguments);
  const std::string wanted = choice.exact ? to_string(*choice.exact) : "cuda";
  constexpr std::string_view kAdvice = "run it on such a machine with -o FILE, and build here with --tuning FILE";
  const std::optional<Gpu> gpu = choice.device == DeviceKind::cpu ? std::nullopt : find_gpu(arguments.device);
  if (!gpu && choice.device == DeviceKind::cuda)
    fail(ErrorKind::failed, "`tune` times kernels on the device, and no NVIDIA GPU was found for {}; {}", wanted,
         kAdvice);
  const Target target = targets_to_build(choice, arguments.device)[0];
  if (gpu ? !cubin_runs_on(target.sm, gpu->sm) : !runs_on(target.level, host_cpu_level())) {
    fail(ErrorKind::invalid, "`tune` times kernels on the device, and this one is {}, not {}; {}",
         gpu ? fmt::format("sm_{} ({})", gpu->sm, printable(gpu->name)) : std::string(name_of(host_cpu_level())),
         wanted, kAdvice);
  }
  if (gpu) return {target, gpu->name};
  return {target, cpu_name() + ", " + count_of(arguments.threads > 0 ? arguments.threads : usable_cpus(), "thread")};
}

// Only a kernel that has a range is timed at sizes that its key does not give.
std::string subject_of(const std::string& kernel, const TunedMachine& machine, std::span<const TensorView> inputs) {
  std::multiset<std::string> shapes;
  if (kernel.find("..") != std::string::npos) {
    for (const TensorView& input : inputs) shapes.insert(describe_sizes(input.shape));
  }
  return join({to_string(machine.target), machine.device, kernel, join({shapes.begin(), shapes.end()}, "")}, "\n");
}

Tuned tune(const Arguments& arguments, const TunedMachine& machine) {
  const Cache cache = open_cache(arguments);
  const ParsedOptions options = parse_options(arguments);
  const BuildLibrary& library = open_build_library();
  std::vector<HostTensor> tensors = read_inputs(arguments);
  const bool is_random = arguments.input_files.empty() && arguments.inputs_file.empty();
  BuildJob job = {.model_path = arguments.reference, .targets = {machine.target}, .options = options.program};
  if (!is_random) job.options = library.fit_to_inputs(cache, job.model_path, options.program, views_of(tensors));

  TerminalObserver observer;
  Tuner tuner(cache, job, {.device = arguments.device, .threads = arguments.threads}, observer);
  if (is_random) tensors = random_inputs(tuner.model(), options.program.dims, arguments.learning_rate);
  const std::vector<TensorView> inputs =
      inputs_for(tuner.model(), make_request("", machine.target, job.options), tensors);

  Tuned tuned = {.kernels = tuner.kernels()};
  std::vector<std::string> subjects;
  for (const auto& [key, kernel] : tuned.kernels) subjects.push_back(subject_of(key, machine, inputs));
  std::map<std::string, pb::TuningResult> known;
  if (!arguments.retime) known = library.recall_tuning(cache, subjects, observer);
  std::vector<std::string> to_time;
  for (const auto& [key, kernel] : tuned.kernels) {
    const auto found = known.find(subject_of(key, machine, inputs));
    if (found != known.end() && std::ranges::count(kernel.schedules, found->second.schedule()) > 0) {
      tuned.results[key] = found->second;
      tuned.reused.insert(key);
    } else {
      to_time.push_back(key);
    }
  }
  if (to_time.empty()) return tuned;

  std::map<std::string, pb::TuningResult> timed;
  for (const auto& [key, result] : tuner.tune(to_time, inputs))
    timed[subject_of(key, machine, inputs)] = tuned.results[key] = result;
  library.keep_tuning(cache, timed, observer);
  return tuned;
}

void print_json(const Tuned& tuned, const TunedMachine& machine) {
  Json kernels = Json::array();
  for (const auto& [key, result] : tuned.results) {
    kernels.append(Json::object({{"kernel", key},
                                 {"schedule", result.schedule()},
                                 {"default_ms", result.default_ms()},
                                 {"best_ms", result.best_ms()},
                                 {"reused", tuned.reused.contains(key)},
                                 {"candidates", Json::array(tuned.kernels.at(key).schedules)}}));
  }
  Json::object({{"target", to_string(machine.target)}, {"device", machine.device}, {"kernels", kernels}}).print();
}

void print_text(const Tuned& tuned, const TunedMachine& machine, const Arguments& arguments) {
  std::vector<Row> rows = {{"KERNEL", "DEFAULT", "BEST", "SCHEDULE"}};
  for (const auto& [key, result] : tuned.results) {
    if (result.schedule() == tuned.kernels.at(key).schedules[0]) continue;
    rows.push_back(
        {key, format_milliseconds(result.default_ms()), format_milliseconds(result.best_ms()), result.schedule()});
  }
  if (rows.size() > 1) print_table(rows);
  fmt::print("{} on {}: {} timed, {} reused from the index, {} faster than the default.\n", to_string(machine.target),
             printable(machine.device), count_of(std::ssize(tuned.results) - std::ssize(tuned.reused), "kernel"),
             tuned.reused.size(), rows.size() - 1);
  if (arguments.tuning_output) {
    fmt::print("To use it, build with the same options and --tuning {}\n", shell_word(*arguments.tuning_output));
  } else if (rows.size() > 1) {
    fmt::print("Builds take schedules only from a file. To write it, repeat this command with -o FILE.json\n");
  }
}

}  // namespace

void tune_command(const Arguments& arguments, Phases& /*phases*/) {
  if (arguments.tuning_output) require_tuning_file_name(*arguments.tuning_output);
  const TunedMachine machine = find_machine(arguments);
  const Tuned tuned = tune(arguments, machine);
  if (const int64_t idle = std::ssize(tuned.kernels) - std::ssize(tuned.results); idle > 0)
    print_warning(fmt::format("{} did not run on these inputs, and got no record", count_of(idle, "kernel")));
  if (arguments.tuning_output)
    write_tuning_file(*arguments.tuning_output, to_string(machine.target), machine.device, tuned.results);
  if (arguments.json) return print_json(tuned, machine);
  print_text(tuned, machine, arguments);
}

}  // namespace preheat::cli
