#include "cli/project_file.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "cache/parallelism.h"
#include "cli/options.h"
#include "cli/strict_json.h"
#include "cli/text.h"
#include "serialize/format.h"

namespace preheat::cli {
namespace {

using nlohmann::json;
using Words = std::vector<std::string>;

constexpr size_t kMostProjectBytes = 16 << 20;

struct Entry {
  std::string folder;  // where the file's paths start
  Arguments arguments;

  std::string locate(const std::string& path) const {
    if (path.find('\0') != std::string::npos) fail(ErrorKind::invalid, "{} is no path", quote(path));
    const std::optional<std::string> home = read_variable("HOME");
    if (home && path.starts_with("~/")) return *home + path.substr(1);
    return folder == "." || path.starts_with('/') ? path : folder + "/" + path;
  }
};

std::string text_in(const json& value) {
  if (!value.is_string() || value.get<std::string>().empty())
    fail(ErrorKind::invalid, "it needs a string, not {}", printable(value.dump()));
  return value;
}

std::string word_in(const json& value) { return value.is_number() ? value.dump() : text_in(value); }

int number_in(const json& value, int least, int most) {
  const std::optional<int64_t> number = parse_size(value.is_string() ? value.get<std::string>() : value.dump());
  if (!number || *number < least || *number > most)
    fail(ErrorKind::invalid, "it needs a whole number from {} to {}", least, most);
  return static_cast<int>(*number);
}

// One value stands for a list of one.
Words list_in(const json& value, const std::function<std::string(const json&)>& convert = text_in) {
  Words words;
  for (const json& item : value.is_array() ? value : json::array({value})) words.push_back(convert(item));
  return words;
}

Words paths_in(const json& value, const Entry& entry) {
  return list_in(value, [&](const json& item) { return entry.locate(text_in(item)); });
}

// As NAME=VALUE.
Words assignments_in(const json& value, std::string_view example,
                     const std::function<std::string(const json&)>& convert) {
  if (!value.is_object()) fail(ErrorKind::invalid, "it needs an object, such as {}", example);
  Words words;
  for (const auto& [name, item] : value.items()) words.push_back(name + "=" + convert(item));
  return words;
}

void read_targets(const json& value, Entry& entry) {
  entry.arguments.targets = list_in(value);
  if (entry.arguments.targets.empty()) fail(ErrorKind::invalid, "it names no target");
}

void read_dims(const json& value, Entry& entry) {
  entry.arguments.dims = assignments_in(value, R"({"batch": 8, "seq": "1..512"})", [](const json& range) {
    if (range.is_array() && range.size() != 2) fail(ErrorKind::invalid, "{} is no [MIN, MAX]", printable(range.dump()));
    return join(list_in(range, word_in), "..");
  });
}

void read_shapes(const json& value, Entry& entry) {
  entry.arguments.shapes = assignments_in(value, R"({"image": ["batch", 3, 224, 224]})",
                                          [](const json& axes) { return join(list_in(axes, word_in), ","); });
}

void read_bindings(const json& value, Entry& entry) {
  entry.arguments.bindings =
      assignments_in(value, R"({"shape": "shape.npy"})", [&](const json& path) { return entry.locate(text_in(path)); });
}

void read_states(const json& value, Entry& entry) {
  entry.arguments.states = assignments_in(value, R"({"present.*": "past_key_values.*"})", text_in);
}

// As on the command line: an object's fields have no order, and the axes do.
void read_mesh(const json& value, Entry& entry) {
  if (!value.is_string()) fail(ErrorKind::invalid, R"(it needs a string, such as "data=2,model=2")");
  entry.arguments.mesh = value.get<std::string>();
}

void read_sharding(const json& value, Entry& entry) {
  entry.arguments.sharding = value == "auto" ? "auto" : entry.locate(text_in(value));
}

void read_bucket_ends(const json& value, Entry& entry) {
  entry.arguments.bucket_ends.clear();
  for (const json& end : value.is_array() ? value : json::array({value}))
    entry.arguments.bucket_ends.push_back(number_in(end, 0, std::numeric_limits<int>::max()));
}

struct Field {
  const char* name;
  void (*read)(const json&, Entry&);
};

constexpr Field kOptions[] = {
    {"targets", read_targets},
    {"dims", read_dims},
    {"shapes", read_shapes},
    {"precision", [](const json& value, Entry& entry) { entry.arguments.precision = text_in(value); }},
    {"streams", [](const json& value, Entry& entry) { entry.arguments.streams = number_in(value, 1, kMostStreams); }},
    {"bind", read_bindings},
    {"keep", [](const json& value, Entry& entry) { entry.arguments.kept = list_in(value); }},
    {"state", read_states},
    {"custom_ops", [](const json& value, Entry& entry) { entry.arguments.custom_ops = paths_in(value, entry); }},
    {"libraries", [](const json& value, Entry& entry) { entry.arguments.libraries = list_in(value); }},
    {"tuning", [](const json& value, Entry& entry) { entry.arguments.tuning_files = paths_in(value, entry); }},
    {"max_trips", [](const json& value, Entry& entry) { entry.arguments.max_trips = number_in(value, 2, kMostTrips); }},
    {"train", [](const json& value, Entry& entry) { entry.arguments.train = entry.locate(text_in(value)); }},
    {"mesh", read_mesh},
    {"sharding", read_sharding},
    {"stages", [](const json& value, Entry& entry) { entry.arguments.stages = number_in(value, 1, kMostParts); }},
    {"chunks", [](const json& value, Entry& entry) { entry.arguments.chunks = number_in(value, 1, kMostParts); }},
    {"micro_batches",
     [](const json& value, Entry& entry) { entry.arguments.micro_batches = number_in(value, 1, kMostMicroBatches); }},
    {"schedule", [](const json& value, Entry& entry) { entry.arguments.schedule = text_in(value); }},
    {"cuts", [](const json& value, Entry& entry) { entry.arguments.cuts = list_in(value); }},
    {"bucket_size", [](const json& value, Entry& entry) { entry.arguments.bucket_size = word_in(value); }},
    {"bucket_ends", read_bucket_ends},
};

void read_options(const json& object, std::vector<std::string_view> other_fields, Entry& entry) {
  if (!object.is_object())
    fail(ErrorKind::invalid, R"(it must be an object, such as {{"model": "bert.onnx", "targets": ["cpu"]}})");
  for (const Field& field : kOptions) other_fields.emplace_back(field.name);
  require_only(object, other_fields);
  for (const Field& field : kOptions) {
    try {
      if (object.contains(field.name)) field.read(object[field.name], entry);
    } catch (const Error& error) {
      fail(error.kind(), "the field '{}': {}", field.name, error.what());
    }
  }
  all_targets(entry.arguments);
  parse_options(entry.arguments);
}

void add_model(const json& object, Entry entry, std::vector<ProjectTag>& tags) {
  read_options(object, {"model", "tag"}, entry);
  const std::string model = text_of(object, "model");
  const std::string& path = entry.arguments.reference = entry.locate(model);
  const std::string name =
      object.contains("tag") ? text_of(object, "tag") : std::filesystem::path(model).stem().string();
  if (!object.contains("tag") && !is_tag_name(name))
    fail(ErrorKind::invalid, "{} cannot be a tag; add the field 'tag'", quote(name));
  require_tag_name(name);
  auto tag = std::ranges::find(tags, name, &ProjectTag::name);
  if (tag == tags.end()) {
    tag = tags.insert(tag, {name, model});
  } else if (std::filesystem::path(tag->builds[0].reference).lexically_normal() !=
             std::filesystem::path(path).lexically_normal()) {
    fail(ErrorKind::invalid, "the tag {} is that of {} already; give each model a 'tag' of its own", quote(name),
         quote(tag->model));
  }
  tag->builds.push_back(std::move(entry.arguments));
}

}  // namespace

std::vector<ProjectTag> read_project(const std::string& path) {
  const Bytes bytes = read_user_file(path);
  std::string place;
  try {
    if (bytes.view.size() > kMostProjectBytes)
      fail(ErrorKind::invalid, "it is larger than 16 MiB; is it the right file?");
    const json file = parse_strict_json(bytes.view);
    if (file.is_object()) require_only(file, {"defaults", "models"});
    if (!file.contains("models") || !file["models"].is_array() || file["models"].empty()) {
      fail(ErrorKind::invalid, R"(it needs a list of models, as in {{"models": [{{"model": "bert.onnx"}}]}})");
    }
    Entry defaults = {.folder = folder_of(path)};
    place = ", in 'defaults'";
    if (file.contains("defaults")) read_options(file["defaults"], {}, defaults);
    std::vector<ProjectTag> tags;
    int number = 0;
    for (const json& model : file["models"]) {
      place = fmt::format(", model {}", ++number);
      add_model(model, defaults, tags);
    }
    return tags;
  } catch (const Error& error) {
    fail(error.kind(), "the project file {}{}: {}", quote(path), place, error.what());
  }
}

}  // namespace preheat::cli
