#include "cli/inspect_model.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "cli/building.h"
#include "cli/json.h"
#include "cli/stores.h"
#include "cli/text.h"

namespace preheat::cli {
namespace {

constexpr size_t kNodesListed = 5;

// The given options, with a guess for each thing that they leave open.
std::string build_command_for(const ModelSummary& model, const Arguments& arguments, const ProgramOptions& options) {
  const std::string& path = arguments.reference;
  std::string command = "preheat build " + shell_word(path.starts_with('-') ? "./" + path : path);
  const auto add = [&](std::string_view flag, const std::string& value) {
    command += fmt::format(" {} {}", flag, shell_word(value));
  };
  command += store_flags(arguments);
  for (const std::string& word : arguments.targets) add("--target", word);
  if (arguments.precision) add("--precision", *arguments.precision);
  if (arguments.streams) add("--streams", std::to_string(*arguments.streams));
  for (const std::string& word : arguments.dims) add("--dim", word);
  for (const std::string& word : arguments.shapes) add("--shape", word);
  for (const std::string& word : arguments.bindings) add("--bind", word);
  for (const std::string& word : arguments.kept) add("--keep", word);
  for (const std::string& word : arguments.states) add("--state", word);
  for (const std::string& word : arguments.custom_ops) add("--custom-op", word);
  for (const std::string& word : arguments.libraries) add("--library", word);
  for (const std::string& word : arguments.tuning_files) add("--tuning", word);
  if (arguments.max_trips) add("--max-trips", std::to_string(*arguments.max_trips));
  if (arguments.train) add("--train", *arguments.train);
  if (arguments.mesh) add("--mesh", *arguments.mesh);
  if (arguments.sharding) add("--sharding", *arguments.sharding);
  if (arguments.stages) add("--stages", std::to_string(*arguments.stages));
  if (arguments.chunks) add("--chunks", std::to_string(*arguments.chunks));
  if (arguments.micro_batches) add("--micro-batches", std::to_string(*arguments.micro_batches));
  if (arguments.schedule) add("--schedule", *arguments.schedule);
  for (const std::string& word : arguments.cuts) add("--cut", word);
  if (arguments.bucket_size) add("--bucket-size", *arguments.bucket_size);
  for (const int end : arguments.bucket_ends) add("--bucket-end", std::to_string(end));

  std::set<std::string> ranged;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const ModelSummary::Input& input = model.inputs[i];
    if (options.bindings.contains(input.name)) continue;
    if (std::ranges::count(model.inputs_to_bind, input.name) != 0) {
      add("--bind", input.name + "=FILE.npy");
      continue;
    }
    const auto given = options.shapes.find(input.name);
    std::vector<std::string> axes =
        given != options.shapes.end() ? given->second : input.axes.value_or(std::vector<std::string>(1));
    const bool lacks_names = std::ranges::count(axes, "") != 0;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      std::string& name = axes[axis];
      if (name.empty()) name = fmt::format("in{}_{}", i, axis);
      if (parse_size(name) || options.dims.contains(name) || !ranged.insert(name).second) continue;
      add("--dim", name + (axis == 0 ? "=1..8" : options.states.empty() ? "=1..512" : "=0..512"));
    }
    if (lacks_names) add("--shape", input.name + "=" + join(axes, ","));
  }
  return command;
}

void print_json(const ModelSummary& model, const std::string& command) {
  const auto operator_json = [](const ModelSummary::Unsupported& op) {
    return Json::object({{"name", op.name}, {"nodes", Json::array(op.nodes)}});
  };
  Json::object({{"variants", Json::array()},
                {"inputs", Json::array(model.inputs, declared_json)},
                {"outputs", Json::array(model.outputs, declared_json)},
                {"dims", Json::array(model.dims)},
                {"unsupported_operators", Json::array(model.unsupported, operator_json)},
                {"build_command", command}})
      .print();
}

void print_text(const ModelSummary& model, const std::string& path, const std::string& command) {
  fmt::print("{} is not built yet, with these options and this Preheat.\n", printable(path));
  std::vector<Row> rows;
  for (const ModelSummary::Input& input : model.inputs) {
    rows.push_back({"input", printable(input.name),
                    input.dtype + " " + (input.axes ? describe_axes(*input.axes) : "of unknown rank")});
  }
  for (const std::string& dim : model.dims) rows.push_back({"dim", printable(dim)});
  for (const ModelSummary::Unsupported& op : model.unsupported) {
    rows.push_back({"unsupported", printable(op.name), "in " + list_names(op.nodes, kNodesListed)});
  }
  print_table(rows, "  ");
  fmt::print("{}:\n  {}\n",
             model.unsupported.empty() ? "To build it, with the sizes that you need"
                                       : "To build it, once it is exported without the unsupported operators",
             command);
}

}  // namespace

Json declared_json(const ModelSummary::Input& input) {
  const auto axis_json = [](const std::string& axis) {
    const std::optional<int64_t> size = parse_size(axis);
    return size ? Json(*size) : axis.empty() ? Json() : Json(axis);
  };
  return Json::object({{"name", input.name},
                       {"dtype", input.dtype},
                       {"shape", input.axes ? Json::array(*input.axes, axis_json) : Json()}});
}

void inspect_unbuilt_model(const Cache& cache, const Arguments& arguments, const ProgramOptions& options) {
  ModelSummary model = open_build_library().summarize(cache, arguments.reference);
  std::erase_if(model.unsupported,
                [&](const ModelSummary::Unsupported& op) { return options.custom_ops.contains(op.name); });
  const std::string command = build_command_for(model, arguments, options);
  if (arguments.json) return print_json(model, command);
  print_text(model, arguments.reference, command);
}

}  // namespace preheat::cli
