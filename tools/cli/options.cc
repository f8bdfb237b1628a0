#include "cli/options.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/libraries.h"
#include "cli/custom_op_file.h"
#include "cli/parallel_options.h"
#include "cli/training.h"
#include "cli/tuning_file.h"
#include "cuda/gpu.h"

namespace preheat::cli {
namespace {

constexpr int64_t kLargestSize = std::numeric_limits<int32_t>::max();

struct Assignment {
  std::string name;
  std::string value;
};

Assignment split_at(const std::string& word, size_t equals, std::string_view flag, std::string_view example) {
  if (equals == std::string::npos || equals == 0) {
    fail(ErrorKind::invalid, "{} {} has no name; write it as in {} {}", flag, quote(word), flag, example);
  }
  return {word.substr(0, equals), word.substr(equals + 1)};
}

template <typename Value>
void add_once(std::map<std::string, Value>& values, const std::string& name, Value value, std::string_view flag) {
  if (!values.emplace(name, std::move(value)).second) {
    fail(ErrorKind::invalid, "{} is given twice for {}; keep one", flag, quote(name));
  }
}

Range parse_range(const std::string& word, std::string_view text) {
  const size_t dots = text.find("..");
  const std::optional<int64_t> min = parse_size(text.substr(0, dots));
  const std::optional<int64_t> max = dots == std::string::npos ? min : parse_size(text.substr(dots + 2));
  if (!min || !max || *min > *max || *max > kLargestSize) {
    fail(ErrorKind::invalid, "--dim {} needs a size or a range MIN..MAX, with 0 <= MIN <= MAX <= {}, as in --dim {}",
         quote(word), kLargestSize, "seq=1..512");
  }
  return {*min, *max};
}

// A name that has a --dim may itself contain the separator, as max_length does an x.
size_t length_of_first_axis(std::string_view text, char separator, const std::map<std::string, Range>& dims) {
  size_t length = std::min(text.find(separator), text.size());
  for (const auto& [name, range] : dims) {
    const bool is_whole_axis = text.starts_with(name) && (text.size() == name.size() || text[name.size()] == separator);
    if (is_whole_axis) length = std::max(length, name.size());
  }
  return length;
}

std::vector<std::string> parse_axes(const std::string& word, std::string_view text,
                                    const std::map<std::string, Range>& dims) {
  const char separator = text.find(',') == std::string::npos ? 'x' : ',';
  std::vector<std::string> axes;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const std::string_view axis = text.substr(start, length_of_first_axis(text.substr(start), separator, dims));
    const std::optional<int64_t> size = parse_size(axis);
    const bool is_number = axis.find_first_not_of("-.0123456789") == std::string::npos;
    if (is_number && (!size || *size > kLargestSize)) {
      fail(ErrorKind::invalid,
           "--shape {} needs sizes from 0 to {} or dim names, joined by x or by commas, as in --shape {}", quote(word),
           kLargestSize, "image=batchx3x224x224");
    }
    axes.push_back(size ? std::to_string(*size) : std::string(axis));
    start += axis.size() + 1;
  }
  return axes;
}

std::string parse_library(const std::string& word) {
  if (std::ranges::count(kLibraries, word) == 0) {
    fail(ErrorKind::invalid, "unknown library {}; --library takes {}", quote(word), fmt::join(kLibraries, ", "));
  }
  return word;
}

}  // namespace

ParsedOptions parse_options(const Arguments& arguments) {
  ParsedOptions parsed;
  ProgramOptions& options = parsed.program;
  if (arguments.precision) options.precision = parse_precision(*arguments.precision);
  options.streams = arguments.streams;
  options.kept = {arguments.kept.begin(), arguments.kept.end()};
  options.max_trips = arguments.max_trips;
  options.parallelism = parse_parallelism(arguments);
  options.training = parse_training(arguments);
  for (const std::string& word : arguments.libraries) options.libraries.insert(parse_library(word));
  for (const std::string& word : arguments.states) {
    const auto [output, input] = split_at(word, word.find('='), "--state", "'present.*=past_key_values.*'");
    add_once(options.states, output, input, "--state");
  }
  for (const std::string& path : arguments.custom_ops) {
    auto [name, text] = read_custom_op(path);
    add_once(options.custom_ops, name, std::move(text), "--custom-op");
  }
  for (const std::string& path : arguments.tuning_files) read_tuning_file(path, options.tuning);
  for (const std::string& word : arguments.dims) {
    const auto [name, value] = split_at(word, word.rfind('='), "--dim", "seq=1..512");
    add_once(options.dims, name, parse_range(word, value), "--dim");
  }
  for (const std::string& word : arguments.shapes) {
    const auto [name, value] = split_at(word, word.rfind('='), "--shape", "image=1x3x224x224");
    add_once(options.shapes, name, parse_axes(word, value, options.dims), "--shape");
  }
  for (const std::string& word : arguments.bindings) {
    const HostTensor& tensor = parsed.bound.emplace_back(read_named_npy("--bind", word));
    add_once(options.bindings, tensor.name, tensor.view(), "--bind");
  }
  return parsed;
}

bool has_program_options(const Arguments& arguments) {
  return !arguments.targets.empty() || !arguments.dims.empty() || !arguments.shapes.empty() ||
         !arguments.bindings.empty() || !arguments.kept.empty() || !arguments.states.empty() ||
         !arguments.custom_ops.empty() || !arguments.libraries.empty() || !arguments.tuning_files.empty() ||
         arguments.max_trips || arguments.precision || arguments.streams || arguments.train ||
         has_parallel_options(arguments);
}

std::vector<TargetChoice> all_targets(const Arguments& arguments) {
  std::vector<TargetChoice> choices;
  for (const std::string& word : arguments.targets) choices.push_back(parse_target_choice(word));
  if (choices.empty()) choices.emplace_back();
  return choices;
}

TargetChoice single_target(const Arguments& arguments) {
  if (arguments.targets.size() > 1) fail(ErrorKind::invalid, "this command takes one --target; call it once for each");
  return all_targets(arguments)[0];
}

std::vector<Target> targets_to_build(const TargetChoice& choice, int device) {
  if (choice.exact) return {*choice.exact};
  if (choice.device != DeviceKind::cpu) {
    if (const std::optional<Gpu> gpu = find_gpu(device)) return {parse_target(fmt::format("cuda:sm_{}", gpu->sm))};
  }
  if (choice.device == DeviceKind::cuda) return {parse_target("cuda:sm_80"), parse_target("cuda:sm_90")};
  return {{.level = host_cpu_level()}};
}

std::vector<Target> targets_to_build(const Arguments& arguments) {
  std::vector<Target> targets;
  for (const TargetChoice& choice : all_targets(arguments)) {
    for (const Target& target : targets_to_build(choice, 0)) {
      if (std::ranges::count(targets, target) == 0) targets.push_back(target);
    }
  }
  return targets;
}

HostTensor read_named_npy(std::string_view flag, const std::string& word) {
  // A name may itself contain the sign, so the split is at the first one that a file follows.
  size_t equals = word.find('=');
  while (equals != std::string::npos && access(word.c_str() + equals + 1, F_OK) != 0)
    equals = word.find('=', equals + 1);
  const auto [name, path] =
      split_at(word, equals == std::string::npos ? word.find('=') : equals, flag, "NAME=FILE.npy");
  HostTensor tensor = decode_npy(read_user_file(path), path);
  tensor.name = name;
  return tensor;
}

Json dims_json(const pb::Request& request) {
  Json dims = Json::object();
  for (const pb::DimRange& dim : request.dims()) {
    dims.set(dim.name(), Json::object({{"min", dim.min()}, {"max", dim.max()}}));
  }
  return dims;
}

}  // namespace preheat::cli
