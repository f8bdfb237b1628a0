#include <algorithm>
#include <cstdio>
#include <numeric>

#include "base/error.h"
#include "base/launcher.h"
#include "cli/obtain.h"
#include "cli/options.h"
#include "cli/tensors.h"
#include "cli/text.h"
#include "cli/trace_file.h"
#include "cli/training.h"
#include "cuda/gpu.h"
#include "loader/ranks.h"
#include "serialize/ranks.h"

namespace preheat::cli {
namespace {

struct Timings {
  std::vector<Phases::Phase> phases;  // from main() to the first result; the last is the first run
  std::optional<double> steady_run;

  double first_run() const { return phases.back().milliseconds; }
  double start_up() const {
    return std::accumulate(phases.begin(), phases.end() - 1, 0.0,
                           [](double sum, const Phases::Phase& phase) { return sum + phase.milliseconds; });
  }
};

struct Progress {
  int64_t steps = 0;
  std::optional<double> loss;
};

double median_run_time(Context& context, std::span<const TensorView> inputs, int count, bool trains) {
  std::vector<double> times(count);
  for (double& time : times) {
    if (!trains) context.reset();  // so that each is the same run
    const auto start = std::chrono::steady_clock::now();
    context.run(inputs);
    time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

// They outlast the context's next run.
std::vector<HostTensor> copies_of(std::span<const TensorView> tensors) {
  std::vector<HostTensor> copies;
  for (const TensorView& tensor : tensors)
    copies.push_back({tensor.name, tensor.dtype, tensor.shape, Bytes::own(std::string(data_of(tensor)))});
  return copies;
}

void print_run_json(const Obtained& obtained, int ranks, const Timings& timings, std::span<const TensorView> outputs,
                    const std::optional<Progress>& progress) {
  Json phases = Json::object();
  for (const Phases::Phase& phase : timings.phases) phases.set(phase.name, phase.milliseconds);
  const auto output_json = [](const TensorView& output) {
    return Json::object(
        {{"name", output.name}, {"dtype", name_of(output.dtype)}, {"shape", Json::array(output.shape)}});
  };
  Json::object({{"hit", obtained.hit},
                {"target", obtained.stored.variant.request().target()},
                {"digest", obtained.stored.digest.empty() ? Json() : Json(obtained.stored.digest)},
                {"ranks", ranks},
                {"phases_ms", phases},
                {"startup_ms", timings.start_up()},
                {"first_run_ms", timings.first_run()},
                {"steady_run_ms", timings.steady_run},
                {"steps", progress ? Json(progress->steps) : Json()},
                {"loss", progress ? Json(progress->loss) : Json()},
                {"outputs", Json::array(outputs, output_json)}})
      .print();
}

void print_run_text(const Obtained& obtained, int ranks, const Timings& timings, std::span<const TensorView> outputs,
                    const std::optional<Progress>& progress) {
  std::vector<Row> rows;
  for (const TensorView& output : outputs) {
    rows.push_back({printable(output.name), fmt::format("{} {}", name_of(output.dtype), describe_sizes(output.shape)),
                    preview(output)});
  }
  print_table(rows);
  if (progress)
    fmt::print("Step {}{}\n", progress->steps, progress->loss ? fmt::format(": loss {:.5g}", *progress->loss) : "");
  fmt::print("{} on {}{}: ready in {}, first run {}{}\n", obtained.hit ? "Hit" : "Built",
             obtained.stored.variant.request().target(), ranks > 1 ? fmt::format(", {} ranks", ranks) : "",
             format_milliseconds(timings.start_up()), format_milliseconds(timings.first_run()),
             timings.steady_run ? ", steady run " + format_milliseconds(*timings.steady_run) : "");
}

// Every rank has the results, and the first reports them.
void run(const Arguments& arguments, Phases& phases) {
  if (const std::string& path = arguments.outputs_file; path.ends_with(".npy") || path.ends_with(".npz")) {
    fail(ErrorKind::invalid, "--outputs writes safetensors, which NumPy cannot load; end {} in .safetensors instead",
         quote(path));
  }
  const ParsedOptions options = parse_options(arguments);
  require_checkpoint_files(arguments);
  phases.end("arguments");
  std::vector<HostTensor> tensors = read_inputs(arguments);
  phases.end("inputs");

  Obtained obtained = obtain_program(arguments, options.program, views_of(tensors), phases);
  require_flags_to_fit(arguments, obtained.image.program);
  const int ranks = mesh_of(obtained.image.program).ranks();
  const bool reports = obtained.image.program.rank() == 0;
  const std::vector<std::string> state_outputs = state_outputs_of(obtained.image.program);
  const std::shared_ptr<const Model::Impl> loaded =
      load_impl(std::move(obtained.image), arguments.device, obtained.rank_timeout, phases);
  const Model model(loaded);
  Context context(model, {.threads = arguments.threads, .use_graph = !arguments.no_graph});
  phases.end("context");
  if (arguments.state_to_restore) {
    context.restore_state(*arguments.state_to_restore);
    phases.end("restore");
  }

  if (arguments.random_inputs) tensors = random_inputs(model, options.program.dims, arguments.learning_rate);
  const std::vector<TensorView> inputs = inputs_for(model, obtained.stored.variant.request(), tensors);
  phases.end("inputs");

  std::span<const TensorView> outputs = context.run(inputs);
  phases.end("first_run");
  Timings timings = {.phases = phases.all()};
  for (int step = 1; step < arguments.steps.value_or(1); ++step) outputs = context.run(inputs);
  if (arguments.state_to_save) context.save_state(*arguments.state_to_save);
  if (arguments.weights_to_export) context.export_weights(*arguments.weights_to_export);
  std::optional<Progress> progress;
  if (model.trains()) progress = {context.steps(), find_loss(obtained.stored.variant.request(), outputs)};

  std::vector<TensorView> results = with_states(outputs, context, state_outputs);
  std::vector<HostTensor> kept;
  if (arguments.repeat > 0) {
    results = views_of(kept = copies_of(results));
    timings.steady_run = median_run_time(context, inputs, arguments.repeat, model.trains());
  }
  if (reports && !arguments.outputs_file.empty()) write_outputs(arguments.outputs_file, results);
  std::vector<LaunchTime> timeline;
  if (!arguments.trace_file.empty()) timeline = trace_run(*loaded, arguments.threads, inputs);
  if (reports && !arguments.trace_file.empty()) {
    const std::string device =
        model.target().starts_with("cuda:") ? find_gpu(arguments.device).value().name : "the CPU";
    write_trace(arguments.trace_file, timings.phases, program_of(*loaded), obtained.stored.digest, device, timeline);
  }
  if (reports) (arguments.json ? print_run_json : print_run_text)(obtained, ranks, timings, results, progress);
  std::fflush(stdout);  // unmapping the weights can take milliseconds; main() reports a failure
  if (ranks > 1) wait_for_other_ranks(*loaded);
}

}  // namespace

void run_command(const Arguments& arguments, Phases& phases) {
  try {
    run(arguments, phases);
  } catch (const Error& error) {
    // The launcher mixes the messages of all its processes.
    const std::optional<JobPlace> place = launched_place();
    if (!place || place->ranks == 1) throw;
    fail(error.kind(), "rank {}: {}", place->rank, error.what());
  }
}

}  // namespace preheat::cli
