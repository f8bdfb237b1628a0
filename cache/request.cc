#include "cache/request.h"

#include <charconv>

#include "base/error.h"
#include "base/hash.h"
#include "cache/parallelism.h"

namespace preheat {
namespace {

constexpr size_t kMostTrainingBytes = 1 << 20;
constexpr size_t kMostShownTrainingBytes = 300;

// In full where a person can see what differs in it.
std::string describe_training(const std::string& training) {
  return training.size() <= kMostShownTrainingBytes ? printable(training)
                                                    : "settings " + sha256(training).substr(0, 32);
}

}  // namespace

void require_training_size(std::string_view training) {
  if (training.size() > kMostTrainingBytes)
    fail(ErrorKind::invalid, "--train: the settings are larger than 1 MiB, which is the limit; use patterns");
}

TargetChoice parse_target_choice(std::string_view text) {
  if (text.empty()) return {};
  if (text == "cpu") return {.device = DeviceKind::cpu};
  if (text == "cuda") return {.device = DeviceKind::cuda};
  const Target target = parse_target(text);
  return {.device = target.device, .exact = target};
}

int default_streams(DeviceKind device) { return device == DeviceKind::cuda ? 4 : 1; }

pb::Request make_request(const std::string& model_digest, const Target& target, const ProgramOptions& options) {
  // Naming every member makes a new option a compile error here until it is in the key.
  const auto& [precision, streams, dims, shapes, bindings, kept, states, max_trips, custom_ops, libraries, tuning,
               parallelism, training] = options;
  pb::Request request;
  request.set_model(model_digest);
  request.set_compiler(std::string(compiler_digest()));
  request.set_target(to_string(target));
  request.set_precision(std::string(name_of(precision.value_or(Precision::model))));
  request.set_streams(streams.value_or(default_streams(target.device)));
  for (const auto& [name, range] : dims) {
    pb::DimRange& dim = *request.add_dims();
    dim.set_name(name);
    dim.set_min(range.min);
    dim.set_max(range.max);
  }
  for (const auto& [input, axes] : shapes) {
    pb::InputShape& shape = *request.add_shapes();
    shape.set_input(input);
    for (const std::string& axis : axes) shape.add_axes(axis);
  }
  for (const auto& [input, tensor] : bindings) {
    pb::Binding& binding = *request.add_bindings();
    binding.set_input(input);
    binding.set_tensor(digest_of(tensor));
  }
  for (const std::string& name : kept) request.add_kept(name);
  for (const auto& [output, input] : states) {
    pb::StatePattern& state = *request.add_states();
    state.set_output(output);
    state.set_input(input);
  }
  request.set_max_trips(max_trips.value_or(0));
  for (const auto& [name, text] : custom_ops) {
    pb::CustomOp& op = *request.add_custom_ops();
    op.set_name(name);
    op.set_spec(text.spec);
    op.set_c(text.c);
    op.set_cuda(text.cuda);
  }
  // So one command can build for both devices, and its CPU variant is the one that a plain build makes.
  if (target.device == DeviceKind::cuda) {
    for (const std::string& name : libraries) request.add_libraries(name);
  }
  for (const auto& [kernel, schedule] : schedules_for(options, request.target())) {
    pb::TuningRecord& record = *request.add_tuning();
    record.set_kernel(kernel);
    record.set_schedule(schedule);
  }
  if (parallelism) *request.mutable_parallelism() = *parallelism;
  request.set_training(training);
  return request;
}

ProgramOptions options_of(const pb::Request& request) {
  ProgramOptions options = {.precision = parse_precision(request.precision()),
                            .streams = request.streams(),
                            .kept = {request.kept().begin(), request.kept().end()},
                            .libraries = {request.libraries().begin(), request.libraries().end()}};
  for (const pb::DimRange& dim : request.dims()) options.dims[dim.name()] = {dim.min(), dim.max()};
  for (const pb::InputShape& shape : request.shapes()) {
    options.shapes[shape.input()] = {shape.axes().begin(), shape.axes().end()};
  }
  for (const pb::StatePattern& state : request.states()) options.states[state.output()] = state.input();
  if (request.max_trips() > 0) options.max_trips = request.max_trips();
  for (const pb::CustomOp& op : request.custom_ops()) options.custom_ops[op.name()] = {op.spec(), op.c(), op.cuda()};
  if (!request.tuning().empty()) options.tuning[request.target()] = schedules_of(request);
  if (request.has_parallelism()) options.parallelism = request.parallelism();
  options.training = request.training();
  return options;
}

Schedules schedules_of(const pb::Request& request) {
  Schedules schedules;
  for (const pb::TuningRecord& record : request.tuning()) schedules[record.kernel()] = record.schedule();
  return schedules;
}

Schedules schedules_for(const ProgramOptions& options, const std::string& target) {
  const auto found = options.tuning.find(target);
  return found == options.tuning.end() ? Schedules() : found->second;
}

std::string key_of(const pb::Request& request) { return sha256(request.SerializeAsString()); }

std::string_view data_of(const TensorView& tensor) {
  size_t bytes = size_of(tensor.dtype);
  for (const int64_t size : tensor.shape) bytes *= size;
  return {static_cast<const char*>(tensor.data), bytes};
}

std::string digest_of(const TensorView& tensor) {
  return digest_of(tensor.dtype, tensor.shape, sha256(data_of(tensor)));
}

std::string digest_of(DType dtype, const std::vector<int64_t>& shape, const std::string& data_sha256) {
  std::string text(name_of(dtype));
  for (const int64_t size : shape) text += fmt::format(" {}", size);
  return sha256(text + "\n" + data_sha256);
}

std::optional<int64_t> parse_size(std::string_view axis) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(axis.begin(), axis.end(), size);
  if (error != std::errc() || end != axis.end() || axis.starts_with('-')) return std::nullopt;
  return size;
}

std::string describe_range(Range range) {
  return range.min == range.max ? std::to_string(range.min) : fmt::format("{}..{}", range.min, range.max);
}

std::string describe_axes(const std::vector<std::string>& axes) {
  std::string text;
  for (const std::string& axis : axes) text += (text.empty() ? "" : ", ") + (axis.empty() ? "?" : printable(axis));
  return "[" + text + "]";
}

std::string describe_sizes(const std::vector<int64_t>& shape) {
  std::vector<std::string> axes;
  for (const int64_t size : shape) axes.push_back(std::to_string(size));
  return describe_axes(axes);
}

std::map<std::string, std::string> describe_extras(const pb::Request& request) {
  std::map<std::string, std::string> extras = {{"keep", ""},      {"state", ""},
                                               {"max-trips", ""}, {"custom-op", ""},
                                               {"library", ""},   {"train", describe_training(request.training())}};
  const auto add = [&](const char* flag, const std::string& text) {
    extras[flag] += (extras[flag].empty() ? "" : ", ") + text;
  };
  for (const std::string& name : request.kept()) add("keep", quote(name));
  for (const pb::StatePattern& state : request.states()) add("state", quote(state.output() + "=" + state.input()));
  if (request.max_trips() > 0) add("max-trips", std::to_string(request.max_trips()));
  for (const pb::CustomOp& op : request.custom_ops())
    add("custom-op", fmt::format("{} {}", quote(op.name()), sha256(op.SerializeAsString()).substr(0, 32)));
  for (const std::string& name : request.libraries()) add("library", printable(name));
  for (auto& [flag, text] : extras) text = text.empty() ? "none" : text;
  extras.merge(describe_parallelism(request.parallelism()));
  return extras;
}

std::string describe_tuning(const Schedules& schedules) {
  if (schedules.empty()) return "none";
  std::string text;
  for (const auto& [kernel, schedule] : schedules)
    text += fmt::format("{} {} {}{}", kernel.size(), schedule.size(), kernel, schedule);
  return fmt::format("{} record{}, {}", schedules.size(), schedules.size() == 1 ? "" : "s", sha256(text).substr(0, 32));
}

std::string describe_dims(const pb::Request& request) {
  std::string text;
  for (const pb::DimRange& dim : request.dims()) {
    text +=
        fmt::format("{}{}={}", text.empty() ? "" : " ", printable(dim.name()), describe_range({dim.min(), dim.max()}));
  }
  return text;
}

}  // namespace preheat
