#include "remote/build_order.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/dtype.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/libraries.h"
#include "cache/model_files.h"
#include "cache/parallelism.h"
#include "serialize/format.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

using nlohmann::json;

constexpr std::array<std::string_view, 4> kStateNames = {"queued", "running", "done", "failed"};
constexpr int kDeepestValue = 4;
constexpr size_t kMostNameBytes = 255;
constexpr int64_t kLargestSize = std::numeric_limits<int32_t>::max();

json parse_shallow(std::string_view text) {
  const auto check = [](int depth, json::parse_event_t /*event*/, const json& /*value*/) {
    if (depth > kDeepestValue) fail(ErrorKind::invalid, "it nests values too deeply");
    return true;
  };
  return json::parse(text, check);
}

std::string digest_in(const json& value) {
  std::string digest = value;
  if (!is_sha256(digest)) fail(ErrorKind::invalid, "{} is no SHA-256 in lower-case hex", quote(digest.substr(0, 80)));
  return digest;
}

int64_t number_in(const json& value, int64_t least, int64_t most) {
  if (!value.is_number_integer() || value < least || value > most) {
    fail(ErrorKind::invalid, "it needs a whole number from {} to {}", least, most);
  }
  return value;
}

std::map<std::string, json> members_of(const json& object) { return object.get<std::map<std::string, json>>(); }

void read_name(const json& value, BuildOrder& order) {
  const std::string& name = order.model_name = value;
  if (!is_plain_relative_path(name) || name == "." || name != file_name_of(name) || name.size() > kMostNameBytes) {
    fail(ErrorKind::invalid, "it needs a file's name, without a folder");
  }
}

void read_external(const json& value, BuildOrder& order) {
  for (const auto& [location, digest] : members_of(value)) {
    if (!is_plain_relative_path(location)) fail(ErrorKind::invalid, "{} leaves the model's folder", quote(location));
    order.external[location] = digest_in(digest);
  }
}

void read_dims(const json& value, BuildOrder& order) {
  for (const auto& [name, range] : members_of(value)) {
    const int64_t least = number_in(range.at("min"), 0, kLargestSize);
    order.options.dims[name] = {least, number_in(range.at("max"), least, kLargestSize)};
  }
}

void read_bindings(const json& value, BuildOrder& order) {
  for (const auto& [input, tensor] : members_of(value)) {
    BuildOrder::Bound& bound = order.bindings[input];
    const std::string dtype = tensor.at("dtype");
    const std::optional<DType> known = dtype_from_name(dtype);
    if (!known) fail(ErrorKind::invalid, "there is no dtype {}", quote(dtype));
    bound.dtype = *known;
    for (const json& size : tensor.at("shape").get<std::vector<json>>()) {
      bound.shape.push_back(number_in(size, 0, kLargestSize));
    }
    bound.data = digest_in(tensor.at("data"));
  }
}

void read_custom_ops(const json& value, BuildOrder& order) {
  for (const auto& [name, op] : members_of(value)) {
    order.options.custom_ops[name] = {op.at("spec"), op.value("c", ""), op.value("cuda", "")};
  }
}

void read_libraries(const json& value, BuildOrder& order) {
  value.get_to(order.options.libraries);
  for (const std::string& name : order.options.libraries) {
    if (std::ranges::count(kLibraries, name) == 0) fail(ErrorKind::invalid, "there is no library {}", quote(name));
  }
}

void read_parallelism(const json& object, BuildOrder& order) {
  pb::Parallelism given;
  for (const auto& [name, value] : members_of(object)) {
    if (name == "mesh") {
      store_mesh(parse_mesh(value.get<std::string>()), *given.mutable_mesh());
    } else if (name == "sharding") {
      given.set_sharding(value.get<std::string>());
    } else if (name == "stages") {
      given.set_stages(number_in(value, 1, kMostParts));
    } else if (name == "chunks") {
      given.set_chunks(number_in(value, 1, kMostParts));
    } else if (name == "micro_batches") {
      given.set_micro_batches(number_in(value, 1, kMostMicroBatches));
    } else if (name == "schedule") {
      given.set_schedule(value.get<std::string>());
    } else if (name == "cuts") {
      for (const std::string& cut : value.get<std::vector<std::string>>()) given.add_cuts(cut);
    } else if (name == "bucket_bytes") {
      given.set_bucket_bytes(number_in(value, 0, std::numeric_limits<int64_t>::max()));
    } else if (name == "bucket_ends") {
      for (const json& end : value.get<std::vector<json>>()) given.add_bucket_ends(number_in(end, 0, kLargestSize));
    } else {
      fail(ErrorKind::invalid, "it has the unknown field {}", quote(name));
    }
  }
  if (!given.schedule().empty()) require_training_pipeline(!order.options.training.empty(), given.stages());
  order.options.parallelism = settle(std::move(given));
}

json parallelism_json(const pb::Parallelism& given) {
  json object = {{"sharding", given.sharding()},
                 {"stages", std::max(given.stages(), 1U)},
                 {"chunks", std::max(given.chunks(), 1U)},
                 {"micro_batches", std::max(given.micro_batches(), 1U)},
                 {"cuts", std::vector(given.cuts().begin(), given.cuts().end())},
                 {"bucket_ends", std::vector(given.bucket_ends().begin(), given.bucket_ends().end())}};
  if (!given.mesh().empty()) object["mesh"] = to_string(mesh_of(given.mesh()));
  if (!given.schedule().empty()) object["schedule"] = given.schedule();
  if (given.has_bucket_bytes()) object["bucket_bytes"] = given.bucket_bytes();
  return object;
}

struct Field {
  const char* name;
  void (*read)(const json&, BuildOrder&);
  bool is_required = false;
};

// The target comes before the tuning, which is filed under it, and the training before the schedule that needs it.
constexpr Field kFields[] = {
    {"compiler", [](const json& value, BuildOrder& order) { order.compiler = digest_in(value); }},
    {"name", read_name},
    {"onnx", [](const json& value, BuildOrder& order) { order.onnx = digest_in(value); }, true},
    {"external", read_external},
    {"target", [](const json& value, BuildOrder& order) { order.target = parse_target(value.get<std::string>()); },
     true},
    {"precision",
     [](const json& value, BuildOrder& order) { order.options.precision = parse_precision(value.get<std::string>()); }},
    {"streams",
     [](const json& value, BuildOrder& order) { order.options.streams = number_in(value, 1, kMostStreams); }},
    {"dims", read_dims},
    {"shapes", [](const json& value, BuildOrder& order) { value.get_to(order.options.shapes); }},
    {"bind", read_bindings},
    {"keep", [](const json& value, BuildOrder& order) { value.get_to(order.options.kept); }},
    {"state", [](const json& value, BuildOrder& order) { value.get_to(order.options.states); }},
    {"max_trips",
     [](const json& value, BuildOrder& order) { order.options.max_trips = number_in(value, 2, kMostTrips); }},
    {"custom_ops", read_custom_ops},
    {"libraries", read_libraries},
    {"train",
     [](const json& value, BuildOrder& order) { require_training_size(value.get_to(order.options.training)); }},
    {"parallelism", read_parallelism},
    {"tuning",
     [](const json& value, BuildOrder& order) { value.get_to(order.options.tuning[to_string(order.target)]); }},
};

void refuse_unknown_fields(const json& object) {
  std::vector<std::string_view> names;
  for (const Field& field : kFields) names.emplace_back(field.name);
  for (const auto& [name, value] : members_of(object)) {
    if (std::ranges::count(names, name) != 0) continue;
    fail(ErrorKind::invalid, "it has the unknown field {}; the fields are {}", quote(name), fmt::join(names, ", "));
  }
}

std::string cause_in(const json::exception& error) {
  const std::string_view message = error.what();
  return printable(message.substr(message.find(' ') + 1, 200));
}

std::string dump_for_people(const json& value) { return value.dump(-1, ' ', true, json::error_handler_t::replace); }

}  // namespace

pb::Request BuildOrder::request() const {
  pb::Request request = make_request(model_digest(onnx, external), target, options);
  for (const auto& [input, bound] : bindings) {
    pb::Binding& binding = *request.add_bindings();
    binding.set_input(input);
    binding.set_tensor(digest_of(bound.dtype, bound.shape, bound.data));
  }
  return request;
}

std::set<std::string> BuildOrder::files() const {
  std::set<std::string> digests = {onnx};
  for (const auto& [location, digest] : external) digests.insert(digest);
  for (const auto& [input, bound] : bindings) digests.insert(bound.data);
  return digests;
}

std::string encode_order(const BuildOrder& order) {
  // Naming every member makes a new option a compile error here until it is sent.
  const auto& [precision, streams, dims, shapes, bindings, kept, states, max_trips, custom_ops, libraries, tuning,
               parallelism, training] = order.options;
  const std::string target = to_string(order.target);
  json object = {
      {"compiler", order.compiler}, {"name", order.model_name}, {"onnx", order.onnx}, {"external", order.external},
      {"target", target},           {"shapes", shapes},         {"keep", kept},       {"state", states},
      {"libraries", libraries}};
  if (precision && precision != Precision::model) object["precision"] = name_of(*precision);
  if (streams) object["streams"] = *streams;
  if (max_trips) object["max_trips"] = *max_trips;
  if (!training.empty()) object["train"] = training;
  if (parallelism) object["parallelism"] = parallelism_json(*parallelism);
  if (tuning.contains(target)) object["tuning"] = tuning.at(target);
  for (const auto& [name, range] : dims) object["dims"][name] = {{"min", range.min}, {"max", range.max}};
  for (const auto& [name, op] : custom_ops) {
    object["custom_ops"][name] = {{"spec", op.spec}, {"c", op.c}, {"cuda", op.cuda}};
  }
  for (const auto& [input, bound] : order.bindings) {
    object["bind"][input] = {{"dtype", name_of(bound.dtype)}, {"shape", bound.shape}, {"data", bound.data}};
  }
  try {
    return object.dump();
  } catch (const json::exception&) {
    fail(ErrorKind::invalid,
         "a name or a source in the options is not UTF-8, which a server needs; build without --server");
  }
}

BuildOrder decode_order(std::string_view text) {
  BuildOrder order = {.compiler = std::string(compiler_digest()), .model_name = "model.onnx"};
  std::string place = "the order";
  try {
    const json object = parse_shallow(text);
    refuse_unknown_fields(object);
    for (const Field& field : kFields) {
      place = fmt::format("the order's field '{}'", field.name);
      if (object.contains(field.name)) {
        field.read(object[field.name], order);
      } else if (field.is_required) {
        fail(ErrorKind::invalid, "it is missing");
      }
    }
  } catch (const json::exception& error) {
    fail(ErrorKind::invalid, "{}: {}", place, cause_in(error));
  } catch (const Error& error) {
    fail(ErrorKind::invalid, "{}: {}", place, error.what());
  }
  return order;
}

std::string encode_status(const BuildStatus& status) {
  json object = {
      {"id", status.id}, {"state", kStateNames.at(static_cast<size_t>(status.state))}, {"warnings", status.warnings}};
  if (status.state == BuildStatus::State::done) {
    object.update({{"variant", status.variant},
                   {"hit", status.hit},
                   {"kernels_compiled", status.kernels_compiled},
                   {"kernels_reused", status.kernels_reused}});
  } else if (status.state == BuildStatus::State::failed) {
    object["error"] = {{"kind", status.error_kind == ErrorKind::invalid ? "invalid" : "failed"},
                       {"message", status.error}};
  } else {
    object["stage"] = status.stage;
  }
  return dump_for_people(object);
}

std::optional<BuildStatus> decode_status(std::string_view text) {
  try {
    const json object = parse_shallow(text);
    const auto* state = std::ranges::find(kStateNames, object.at("state").get<std::string>());
    if (state == kStateNames.end()) return std::nullopt;
    const json error = object.value("error", json::object());
    return BuildStatus{.id = object.at("id"),
                       .state = static_cast<BuildStatus::State>(state - kStateNames.begin()),
                       .stage = object.value("stage", ""),
                       .variant = object.value("variant", ""),
                       .hit = object.value("hit", false),
                       .kernels_compiled = object.value("kernels_compiled", 0),
                       .kernels_reused = object.value("kernels_reused", 0),
                       .warnings = object.value("warnings", std::vector<std::string>()),
                       .error_kind = error.value("kind", "") == "invalid" ? ErrorKind::invalid : ErrorKind::failed,
                       .error = error.value("message", "")};
  } catch (const json::exception&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string encode_missing(const std::vector<std::string>& digests) {
  const std::string message =
      fmt::format("the server lacks files; PUT each to /{}/DIGEST, and order again", kUploadsPath);
  return json{{"missing", digests}, {"error", {{"message", message}}}}.dump();
}

std::vector<std::string> decode_missing(std::string_view text) {
  try {
    return parse_shallow(text).at("missing");
  } catch (const json::exception&) {
    return {};
  }
}

}  // namespace preheat
