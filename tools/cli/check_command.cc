#include <algorithm>

#include "base/error.h"
#include "cli/building.h"
#include "cli/obtain.h"
#include "cli/options.h"
#include "cli/stores.h"
#include "cli/tensors.h"
#include "cli/text.h"
#include "loader/model.h"
#include "serialize/ranks.h"

namespace preheat::cli {
namespace {

using Checks = std::vector<TensorCheck>;

struct Loaded {
  explicit Loaded(ProgramImage image)
      : state_outputs(state_outputs_of(image.program)), model(load_image(std::move(image), 0)) {}

  std::vector<std::string> state_outputs;
  Model model;
};

Checks run_and_compare(const Cache& cache, const BuildJob& job, const Loaded& loaded,
                       std::span<const TensorView> inputs, BuildObserver& observer) {
  Context context(loaded.model);
  const std::vector<TensorView> outputs = with_states(context.run(inputs), context, loaded.state_outputs);
  observer.progress("interpreting", 0, 0);
  return open_build_library().compare(cache, job, inputs, outputs);
}

// A difference comes before a NaN that both sides have, which is the model's own.
std::optional<TensorCheck> first_fault(const Checks& checks) {
  auto found = std::ranges::find_if(checks, &TensorCheck::differs);
  if (found == checks.end()) found = std::ranges::find_if(checks, &TensorCheck::has_nan);
  return found == checks.end() ? std::nullopt : std::optional(*found);
}

// Keeping every tensor undoes fusion, which can hide a fault. The output that showed it is then all there is to name.
TensorCheck trace(const TensorCheck& fault, const Cache& cache, BuildJob job, std::span<const TensorView> inputs,
                  BuildObserver& observer) {
  const BuildLibrary& library = open_build_library();
  job.options.kept = library.inner_tensors(cache, job.model_path);
  const Loaded loaded(library.build_in_memory(cache, job, observer));
  const Checks checks = run_and_compare(cache, job, loaded, inputs, observer);
  const auto is_alike = [&](const TensorCheck& one) { return fault.differs() ? one.differs() : one.has_nan; };
  const auto found = std::ranges::find_if(checks, is_alike);
  return found == checks.end() ? fault : *found;
}

std::string describe(const TensorCheck& fault) {
  const std::string what = fault.node.empty() ? quote(fault.tensor)
                                              : fmt::format("{}, from node {} ({}),", quote(fault.tensor),
                                                            quote(fault.node), printable(fault.op));
  if (!fault.differs()) return fmt::format("{} is the first tensor with a NaN, which the interpreter finds too", what);
  return fmt::format("{} is the first tensor found to differ from the interpreter's: its error is {:.2g}, above {:g}",
                     what, fault.error, fault.tolerance);
}

Json check_json(const TensorCheck& check) {
  return Json::object({{"tensor", check.tensor},
                       {"node", check.node},
                       {"operator", check.op},
                       {"error", check.error},
                       {"tolerance", check.tolerance},
                       {"differs", check.differs()},
                       {"nan", check.has_nan}});
}

void print_text(const Checks& checks) {
  std::vector<Row> rows = {{"OUTPUT", "ERROR", ""}};
  for (const TensorCheck& check : checks) {
    rows.push_back({printable(check.tensor), fmt::format("{:.1e}", check.error),
                    check.differs() ? "differs"
                    : check.has_nan ? "has NaN"
                                    : "ok"});
  }
  print_table(rows);
}

}  // namespace

void check_command(const Arguments& given, Phases& phases) {
  if (given.train) {
    fail(ErrorKind::invalid,
         "check compares a model's own nodes with the interpreter's, and not a training step; leave out --train");
  }
  Arguments arguments = given;
  arguments.random_inputs = arguments.input_files.empty() && arguments.inputs_file.empty();
  const Cache cache = open_cache(arguments);
  if (!find_candidates(cache, arguments.reference).is_model) {
    fail(ErrorKind::invalid, "{} is not a model's file, which the interpreter needs", quote(arguments.reference));
  }
  const ParsedOptions options = parse_options(arguments);
  std::vector<HostTensor> tensors = read_inputs(arguments);
  Obtained obtained = obtain_program(arguments, options.program, views_of(tensors), phases);
  const pb::Request& request = obtained.stored.variant.request();
  const int ranks = mesh_of(obtained.image.program).ranks();
  const bool reports = obtained.image.program.rank() == 0;
  const Loaded loaded(std::move(obtained.image));
  if (arguments.random_inputs) tensors = random_inputs(loaded.model, options.program.dims);
  const std::vector<TensorView> inputs = inputs_for(loaded.model, request, tensors);
  if (!reports) {
    Context(loaded.model).run(inputs);
    return;
  }
  BuildJob job = {.model_path = arguments.reference,
                  .targets = {parse_target(request.target())},
                  .options = options_behind(request, options.program, views_of(tensors))};

  std::optional<TerminalObserver> observer(std::in_place);
  const Checks checks = run_and_compare(cache, job, loaded, inputs, *observer);
  std::optional<TensorCheck> fault = first_fault(checks);
  if (ranks > 1) job.options.parallelism.reset();  // the first rank looks for the node alone
  if (fault) fault = trace(*fault, cache, job, inputs, *observer);
  observer.reset();

  if (arguments.json) {
    Json::object({{"ok", !fault},
                  {"target", request.target()},
                  {"outputs", Json::array(checks, check_json)},
                  {"first", fault ? check_json(*fault) : Json()}})
        .print();
  } else {
    print_text(checks);
  }
  if (fault) throw ReportedError(ErrorKind::failed, describe(*fault));
}

}  // namespace preheat::cli
