#include "cache/parallelism.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "cache/request.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

constexpr size_t kLongestAxisName = 64;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

bool is_axis_name(std::string_view name) {
  const auto is_plain = [](unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_'); };
  return !name.empty() && name.size() <= kLongestAxisName && std::ranges::all_of(name, is_plain);
}

// Only to be compared with the limit, past which it stops counting.
int64_t count_ranks(const pb::Parallelism& parallelism) {
  int64_t ranks = std::max(parallelism.stages(), 1U);
  for (const pb::MeshAxis& axis : parallelism.mesh()) ranks = std::min<int64_t>(ranks * axis.size(), kMostRanks + 1);
  return ranks;
}

void require_within_limits(const pb::Parallelism& parallelism) {
  if (count_ranks(parallelism) > kMostRanks)
    fail(ErrorKind::invalid, "--mesh and --stages make more than {} ranks, which is the limit", kMostRanks);
  if (parallelism.mesh_size() + (parallelism.stages() > 1 ? 1 : 0) > kMostMeshAxes)
    fail(ErrorKind::invalid, "--mesh and --stages make more than {} axes, which is the limit", kMostMeshAxes);
  if (uint64_t{parallelism.stages()} * std::max(parallelism.chunks(), 1U) > kMostParts)
    fail(ErrorKind::invalid, "--stages times --chunks is more than {}, which is the limit", kMostParts);
  if (parallelism.sharding().size() > kMostPlanBytes)
    fail(ErrorKind::invalid, "--sharding: the plan is larger than 1 MiB, which is the limit; use patterns");
}

}  // namespace

Mesh parse_mesh(std::string_view text) {
  Mesh mesh;
  for (size_t start = 0; start <= text.size();) {
    const std::string_view entry = text.substr(start, text.find(',', start) - start);
    start += entry.size() + 1;
    const size_t equals = entry.find('=');
    const std::string_view name = trimmed(entry.substr(0, equals));
    const int64_t size = equals == std::string::npos ? 0 : parse_size(trimmed(entry.substr(equals + 1))).value_or(0);
    if (!is_axis_name(name) || size < 1 || size > kMostRanks) {
      fail(ErrorKind::invalid,
           "--mesh {} needs names of letters, digits and _, each with a size from 1 to {}, as in --mesh data=2,model=2",
           quote(text), kMostRanks);
    }
    if (std::ranges::count(mesh.axes, name, &MeshAxis::name) > 0)
      fail(ErrorKind::invalid, "--mesh has the axis {} twice; keep one", quote(name));
    mesh.axes.push_back({std::string(name), static_cast<int>(size)});
  }
  return mesh;
}

std::optional<pb::Parallelism> settle(pb::Parallelism parallelism) {
  if (parallelism.stages() == 1) parallelism.clear_stages();
  if (parallelism.chunks() == 1) parallelism.clear_chunks();
  if (parallelism.micro_batches() == 1) parallelism.clear_micro_batches();
  if (parallelism.schedule() == "1f1b") parallelism.clear_schedule();
  if (const std::string& name = parallelism.schedule(); !name.empty() && name != "gpipe" && name != "1f1b-low-memory")
    fail(ErrorKind::invalid, "unknown schedule {}; --schedule takes gpipe, 1f1b or 1f1b-low-memory", quote(name));
  auto& ends = *parallelism.mutable_bucket_ends();
  std::sort(ends.begin(), ends.end());
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  require_within_limits(parallelism);
  if (parallelism.has_bucket_bytes() && !ends.empty())
    fail(ErrorKind::invalid, "--bucket-size and --bucket-end each say where buckets close; keep one");
  return parallelism.ByteSizeLong() == 0 ? std::nullopt : std::optional(parallelism);
}

void require_training_pipeline(bool trains, int64_t stages) {
  if (trains && stages > 1) return;
  fail(ErrorKind::invalid, "--schedule orders the forward and backward turns of a pipeline that trains; add {}",
       trains       ? "--stages"
       : stages > 1 ? "--train"
                    : "--train and --stages");
}

std::map<std::string, std::string> describe_parallelism(const pb::Parallelism& parallelism) {
  const auto count = [](uint32_t number) { return number == 0 ? "" : std::to_string(number); };
  const std::string& plan = parallelism.sharding();
  std::vector<std::string> cuts;
  for (const std::string& cut : parallelism.cuts()) cuts.push_back(quote(cut));
  std::map<std::string, std::string> flags = {
      {"mesh", to_string(mesh_of(parallelism.mesh()))},
      {"sharding", plan.empty() || plan == "auto" ? plan : "plan " + sha256(plan).substr(0, 32)},
      {"stages", count(parallelism.stages())},
      {"chunks", count(parallelism.chunks())},
      {"micro-batches", count(parallelism.micro_batches())},
      {"schedule", printable(parallelism.schedule())},
      {"cut", fmt::format("{}", fmt::join(cuts, ", "))},
      {"bucket-size", parallelism.has_bucket_bytes() ? std::to_string(parallelism.bucket_bytes()) : ""},
      {"bucket-end", fmt::format("{}", fmt::join(parallelism.bucket_ends(), ", "))}};
  for (auto& [flag, text] : flags) text = text.empty() ? "none" : text;
  return flags;
}

}  // namespace preheat
