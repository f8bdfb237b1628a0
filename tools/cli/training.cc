#include "cli/training.h"

#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "base/error.h"
#include "base/float_conversion.h"
#include "base/launcher.h"
#include "base/replacement.h"
#include "cache/parallelism.h"
#include "cli/strict_json.h"
#include "cli/text.h"
#include "serialize/ranks.h"
#include "serialize/trained.h"

namespace preheat::cli {
namespace {

constexpr const char* kRoleNames[] = {"weight", "statistic", "optimizer", "step"};

void require_writable(std::string_view flag, const std::string& path) {
  if (path.ends_with(".onnx") || path.ends_with(".heat") || path.ends_with(".json"))
    fail(ErrorKind::invalid, "{} writes tensors; end {} in .safetensors instead", flag, quote(path));
  if (const std::optional<JobPlace> place = launched_place(); place && place->rank != 0) return;
  try {
    const Replacement trial(path);
  } catch (const FileError& error) {
    fail(ErrorKind::invalid, "{}; give {} a file that can be written", error.what(), flag);
  }
}

}  // namespace

std::string parse_training(const Arguments& arguments) {
  // Where the options only pick among variants, any one of them may be given alone.
  if (arguments.schedule && (arguments.command == build_command || arguments.reference.ends_with(".onnx")))
    require_training_pipeline(arguments.train.has_value(), arguments.stages.value_or(1));
  if (!arguments.train) return "";
  std::string settings = read_canonical_json("--train", *arguments.train);
  require_training_size(settings);
  return settings;
}

HostTensor learning_rate_input(float value) {
  return {.name = std::string(kLearningRateInput),
          .data = Bytes::own(std::string(reinterpret_cast<const char*>(&value), sizeof(value)))};
}

void require_checkpoint_files(const Arguments& arguments) {
  if (arguments.state_to_save) require_writable("--save-state", *arguments.state_to_save);
  if (arguments.weights_to_export) require_writable("--export-weights", *arguments.weights_to_export);
  if (arguments.state_to_restore && !user_file_system().status(*arguments.state_to_restore)) {
    fail(ErrorKind::invalid, "there is no checkpoint {}; leave out --restore-state to start from the model's weights",
         quote(*arguments.state_to_restore));
  }
}

void require_flags_to_fit(const Arguments& arguments, const pb::Program& program) {
  const char* flag = arguments.steps                                      ? "--steps"
                     : arguments.state_to_restore                         ? "--restore-state"
                     : arguments.state_to_save                            ? "--save-state"
                     : arguments.weights_to_export                        ? "--export-weights"
                     : arguments.learning_rate && arguments.random_inputs ? "--learning-rate"
                                                                          : nullptr;
  if (flag == nullptr || trains(program)) return;
  fail(ErrorKind::invalid, "{} is for a program that trains, and this one does not; build it with --train{}", flag,
       arguments.steps ? ", or time more runs with --repeat" : "");
}

std::optional<double> find_loss(const pb::Request& request, std::span<const TensorView> outputs) {
  const auto settings = nlohmann::json::parse(request.training(), nullptr, /*allow_exceptions=*/false);
  if (!settings.contains("loss")) return std::nullopt;
  const std::string name = settings["loss"].is_string() ? settings["loss"].get<std::string>() : "loss";
  const auto found = std::ranges::find(outputs.rbegin(), outputs.rend(), name, &TensorView::name);
  if (found == outputs.rend() || !is_float(found->dtype) || data_of(*found).size() != size_of(found->dtype))
    return std::nullopt;
  double loss = 0;
  std::memcpy(&loss, convert_floats(data_of(*found), found->dtype, DType::f64).data(), sizeof(loss));
  return loss;
}

Json training_json(const pb::Request& request, const pb::Program& program) {
  if (!trains(program)) return {};
  const Mesh mesh = mesh_of(program);
  const auto tensor_json = [&](const pb::Trained& tensor) {
    const bool is_held = is_held_by(tensor, mesh, static_cast<int>(program.rank()));
    return Json::object({{"name", tensor.name()},
                         {"role", kRoleNames[tensor.role()]},
                         {"dtype", name_of(static_cast<DType>(tensor.dtype()))},
                         {"shape", Json::array(tensor.shape())},
                         {"bytes", is_held ? part_bytes(tensor, mesh) : 0}});
  };
  return Json::object({{"settings", request.training()},
                       {"trained_bytes", trained_bytes(program)},
                       {"tensors", Json::array(program.trained(), tensor_json)}});
}

std::string describe_trained(const pb::Program& program) {
  const Mesh mesh = mesh_of(program);
  int weights = 0;
  int all = 0;
  for (const pb::Trained& tensor : program.trained()) {
    if (!is_held_by(tensor, mesh, static_cast<int>(program.rank()))) continue;
    weights += tensor.role() == pb::Trained::WEIGHT ? 1 : 0;
    ++all;
  }
  return fmt::format("{}; a step changes {}, of {}", count_of(weights, "weight"), count_of(all, "tensor"),
                     format_bytes(trained_bytes(program)));
}

}  // namespace preheat::cli
