#include "cli/tuning_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/file.h"
#include "cli/signals.h"
#include "cli/strict_json.h"
#include "cli/text.h"

namespace preheat::cli {
namespace {

using nlohmann::json;

constexpr int kTuningVersion = 1;
constexpr size_t kMostTuningBytes = 16 << 20;

void require_version(const json& file) {
  if (!file.is_object() || !file.contains("version") || !file["version"].is_number_integer())
    fail(ErrorKind::invalid, "it needs the field 'version', a whole number; `preheat tune -o` writes such a file");
  if (file["version"] != kTuningVersion) {
    fail(ErrorKind::invalid, "it has version {}, and this Preheat reads version {}; upgrade Preheat, or tune again",
         file["version"].dump(), kTuningVersion);
  }
}

void add_record(const json& record, std::map<std::string, Schedules>& tuning) {
  if (!record.is_object()) fail(ErrorKind::invalid, "it must be an object with 'target', 'kernel' and 'schedule'");
  require_only(record, {"target", "kernel", "schedule", "device", "default_ms", "best_ms"});
  const std::string target = to_string(parse_target(text_of(record, "target")));
  const std::string kernel = text_of(record, "kernel");
  const std::string schedule = text_of(record, "schedule");
  // Letting the last one win would put the order of the files in the key.
  const std::string& known = tuning[target].try_emplace(kernel, schedule).first->second;
  if (known == schedule) return;
  fail(ErrorKind::invalid, "it gives {} on {} the schedule {}, and an earlier record gave it {}; keep one",
       quote(kernel), target, quote(schedule), quote(known));
}

double to_nanosecond(double milliseconds) { return std::round(milliseconds * 1e6) / 1e6; }

}  // namespace

void read_tuning_file(const std::string& path, std::map<std::string, Schedules>& tuning) {
  const Bytes bytes = read_user_file(path);
  std::string place;
  try {
    if (bytes.view.size() > kMostTuningBytes)
      fail(ErrorKind::invalid, "it is larger than 16 MiB; is it the right file?");
    const json file = parse_strict_json(bytes.view);
    require_version(file);
    require_only(file, {"version", "records"});
    if (!file.contains("records") || !file["records"].is_array())
      fail(ErrorKind::invalid, "it needs the field 'records', a list");
    int number = 0;
    for (const json& record : file["records"]) {
      place = fmt::format(", record {}", ++number);
      add_record(record, tuning);
    }
  } catch (const Error& error) {
    fail(error.kind(), "--tuning {}{}: {}", quote(path), place, error.what());
  }
}

void require_tuning_file_name(const std::string& path) {
  if (path.empty() || path.ends_with(".onnx") || path.ends_with(".heat"))
    fail(ErrorKind::invalid, "{} cannot be a tuning file's name; end it in .json", quote(path));
  const std::optional<FileStatus> status = user_file_system().status(path);
  if (status && status->folder) fail(ErrorKind::invalid, "{} is a folder; give -o a file's name", quote(path));
  if (!user_file_system().is_writable(status ? path : folder_of(path)))
    fail(ErrorKind::invalid, "cannot write {}: it is read-only, or its folder is missing or read-only", quote(path));
}

void write_tuning_file(const std::string& path, const std::string& target, const std::string& device,
                       const std::map<std::string, pb::TuningResult>& by_kernel) {
  using nlohmann::ordered_json;
  ordered_json file = {{"version", kTuningVersion}, {"records", ordered_json::array()}};
  for (const auto& [kernel, result] : by_kernel) {
    file["records"].push_back({{"target", target},
                               {"kernel", kernel},
                               {"schedule", result.schedule()},
                               {"device", device},
                               {"default_ms", to_nanosecond(result.default_ms())},
                               {"best_ms", to_nanosecond(result.best_ms())}});
  }
  const InterruptGuard guard;
  try {
    write_file(user_file_system(), path, file.dump(2, ' ', true, ordered_json::error_handler_t::replace) + "\n");
  } catch (const FileError& error) {
    fail(ErrorKind::invalid, "{}; tune again with an -o that can be written, which reuses the times", error.what());
  }
}

void warn_if_untuned(const ProgramOptions& options, const pb::Request& request) {
  if (options.tuning.empty() || !request.tuning().empty()) return;
  std::vector<std::string> targets;
  for (const auto& [target, schedules] : options.tuning) targets.push_back(target);
  print_warning(fmt::format("--tuning has records for {} and none for {}, which stays untuned", join(targets, ", "),
                            printable(request.target())));
}

}  // namespace preheat::cli
