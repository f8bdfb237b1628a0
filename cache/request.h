#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/custom_op.h"
#include "base/target.h"
#include "preheat/preheat.h"
#include "store.pb.h"

namespace preheat {

constexpr int kMostTrips = 1 << 30;

// From what a kernel computes to the name of its schedule.
using Schedules = std::map<std::string, std::string>;

// The options that decide a program, apart from its target. For a build, and for an .onnx reference, one with no
// value takes its default; for other references it matches anything.
struct ProgramOptions {
  std::optional<Precision> precision;
  std::optional<int> streams;
  std::map<std::string, Range> dims;
  std::map<std::string, std::vector<std::string>> shapes;  // each axis is a size in decimal or a dim's name
  std::map<std::string, TensorView> bindings;              // the caller keeps their data alive
  std::set<std::string> kept;                              // inner tensors to add to the outputs
  std::map<std::string, std::string> states;               // from a pattern of outputs to one of inputs
  std::optional<int64_t> max_trips;
  std::map<std::string, CustomOpText> custom_ops;  // by name
  std::set<std::string> libraries;                 // that CUDA programs may call; a CPU target ignores them
  std::map<std::string, Schedules> tuning;         // by explicit target
  std::optional<pb::Parallelism> parallelism;      // no value: one device
  std::string training;                            // canonical JSON; empty for inference
};

// Throws if ProgramOptions::training is longer than a request may be.
void require_training_size(std::string_view training);

// A --target as it is typed: "", "cpu", "cuda" or an explicit one.
struct TargetChoice {
  std::optional<DeviceKind> device;
  std::optional<Target> exact;
};
TargetChoice parse_target_choice(std::string_view text);

// A digest of the sources of the compiler that this program was built with.
std::string_view compiler_digest();

int default_streams(DeviceKind device);

pb::Request make_request(const std::string& model_digest, const Target& target, const ProgramOptions& options);
// The options that made it, but for the values of its bindings.
ProgramOptions options_of(const pb::Request& request);
Schedules schedules_of(const pb::Request& request);
Schedules schedules_for(const ProgramOptions& options, const std::string& target);
std::string key_of(const pb::Request& request);

std::string_view data_of(const TensorView& tensor);
std::string digest_of(const TensorView& tensor);
std::string digest_of(DType dtype, const std::vector<int64_t>& shape, const std::string& data_sha256);

// The size that an entry of a shape spells, unless it is a dim's name.
std::optional<int64_t> parse_size(std::string_view axis);

// "1..512" or "8"
std::string describe_range(Range range);
// "[batch, 3, ?]"
std::string describe_axes(const std::vector<std::string>& axes);
std::string describe_sizes(const std::vector<int64_t>& shape);
// What a request's flags of these names would say, or "none": keep, state, max-trips, custom-op, library, train,
// and those that spread a model over ranks.
std::map<std::string, std::string> describe_extras(const pb::Request& request);
// "3 records, 59fbde2e59ed..." or "none"
std::string describe_tuning(const Schedules& schedules);
// "batch=1..8 seq=128"
std::string describe_dims(const pb::Request& request);

}  // namespace preheat
