#include "cli/rank_facts.h"

#include <algorithm>

#include "base/error.h"
#include "cache/image.h"
#include "cli/pipeline_timeline.h"
#include "cli/text.h"
#include "cli/variant_facts.h"
#include "serialize/ranks.h"
#include "serialize/trained.h"
#include "serialize/validate.h"

namespace preheat::cli {
namespace {

int count_stages(const Mesh& mesh) { return !mesh.axes.empty() && mesh.axes[0].is_stages ? mesh.axes[0].size : 1; }

// In one run at the dims' upper bounds, where each reduction is a ring and a root sends to each member.
struct Traffic {
  uint64_t sent = 0;
  uint64_t received = 0;
};

// Of its results, or of the operands of a send.
uint64_t bytes_of(const pb::Program& program, const pb::Launch& launch) {
  uint64_t bytes = 0;
  for (int i = 0; i < tensors_in(launch); ++i)
    bytes += program.plan().buffers(static_cast<int>(launch.buffers(i))).max_bytes();
  return bytes;
}

Traffic traffic_of(const pb::Program& program, const pb::Launch& launch) {
  const pb::Collective& collective = *collective_of(program, launch);
  const int members = mesh_of(program).group_size(axes_of_group(program, collective.group()));
  const uint64_t bytes = bytes_of(program, launch);
  const uint64_t of_others = bytes - bytes / members;
  const bool has_operands = launch.buffers_size() > tensors_in(launch);
  switch (collective.kind()) {
    case pb::Collective::ALL_REDUCE: return {2 * of_others, 2 * of_others};
    case pb::Collective::REDUCE_SCATTER: return {bytes * (members - 1), bytes * (members - 1)};
    case pb::Collective::BROADCAST:
      return has_operands ? Traffic{.sent = bytes * (members - 1)} : Traffic{.received = bytes};
    case pb::Collective::SEND: return {.sent = bytes};
    case pb::Collective::RECV: return {.received = bytes};
    default: return {of_others, of_others};
  }
}

struct Communication {
  Traffic traffic;
  std::map<pb::Collective::Kind, int> launches;
};

Communication communication_of(const pb::Program& program) {
  Communication all;
  for (const pb::Launch& launch : program.plan().launches()) {
    const pb::Collective* collective = collective_of(program, launch);
    if (collective == nullptr) continue;
    const Traffic traffic = traffic_of(program, launch);
    all.traffic = {all.traffic.sent + traffic.sent, all.traffic.received + traffic.received};
    ++all.launches[collective->kind()];
  }
  return all;
}

Json rank_json(const pb::Variant& variant, const Mesh& mesh, int rank) {
  Json coordinates = Json::object();
  for (int axis = 0; axis < std::ssize(mesh.axes); ++axis)
    coordinates.set(mesh.axes[axis].name, mesh.coordinate(rank, axis));
  return Json::object({{"rank", rank}, {"coordinates", coordinates}, {"program", variant.programs(rank).sha256()}});
}

void add_sizes(Json& json, const pb::Program& program, const Communication& communication) {
  Json collectives = Json::object();
  for (const auto& [kind, count] : communication.launches) collectives.set(name_of(kind), count);
  json.set("code", program.code().sha256());
  json.set("weight_bytes", weight_bytes(program));
  json.set("trained_bytes", trained_bytes(program));
  json.set("arena_bytes", program.plan().arena_bytes());
  json.set("sent_bytes", communication.traffic.sent);
  json.set("received_bytes", communication.traffic.received);
  json.set("collectives", collectives);
}

// Nothing unless there is a pipeline, and a rank of each of its stages is at hand.
std::optional<Timeline> timeline_of(const StagePrograms& stages) {
  std::vector<const pb::Pipeline*> pipelines;
  for (const auto& [stage, program] : stages) pipelines.push_back(&program.pipeline());
  const int count = count_stages(mesh_of(stages.begin()->second));
  return count > 1 && std::ssize(stages) == count ? predict_timeline(pipelines) : std::nullopt;
}

}  // namespace

StagePrograms read_stages(const StoredVariant& stored) {
  StagePrograms stages;
  const int per_stage =
      std::max<int>(stored.variant.programs_size() / std::max(stored.variant.request().parallelism().stages(), 1U), 1);
  for (const int rank : ranks_at_hand(stored)) {
    if (stages.contains(rank / per_stage)) continue;
    const pb::Program& program = stages[rank / per_stage] = read_program(stored, rank);
    if (!program.mesh().empty() || trains(program)) validate_program(program);
  }
  return stages;
}

std::vector<std::string> required_libraries(const pb::Program& program) {
  std::vector<std::string> libraries(program.libraries().begin(), program.libraries().end());
  if (mesh_of(program).ranks() > 1) libraries.emplace_back("mpi");
  if (!program.groups().empty() && program.target().starts_with("cuda:")) libraries.emplace_back("nccl");
  return libraries;
}

Json collective_json(const pb::Program& program, const pb::Launch& launch) {
  const pb::Collective* collective = collective_of(program, launch);
  if (collective == nullptr) return {};
  const auto axis_name = [&](int axis) { return program.mesh(axis).name(); };
  return Json::object({{"kind", name_of(collective->kind())},
                       {"group", Json::array(axes_of_group(program, collective->group()), axis_name)},
                       {"tensors", tensors_in(launch)},
                       {"bytes", bytes_of(program, launch)}});
}

void add_ranks(Json& json, const pb::Variant& variant, const StagePrograms& stages) {
  const Mesh mesh = mesh_of(stages.begin()->second);
  const auto axis_json = [](const MeshAxis& axis) { return Json::object({{"name", axis.name}, {"size", axis.size}}); };
  json.set("mesh", Json::array(mesh.axes, axis_json));
  std::map<int, Communication> communications;
  for (const auto& [stage, program] : stages) communications[stage] = communication_of(program);
  Json ranks = Json::array();
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    Json one = rank_json(variant, mesh, rank);
    const int stage = rank * count_stages(mesh) / mesh.ranks();
    if (stages.contains(stage)) add_sizes(one, stages.at(stage), communications.at(stage));
    ranks.append(one);
  }
  json.set("ranks", ranks);
  const std::optional<Timeline> timeline = timeline_of(stages);
  json.set("pipeline", timeline ? timeline_json(*timeline) : Json());
}

void print_ranks(const StagePrograms& stages) {
  const Mesh mesh = mesh_of(stages.begin()->second);
  if (mesh.axes.empty()) return;
  const int per_stage = mesh.ranks() / count_stages(mesh);
  std::vector<Row> rows = {{"RANKS", "WEIGHTS", "ARENA", "SENT", "RECEIVED", "COLLECTIVES"}};
  const bool is_training = trains(stages.begin()->second);
  if (is_training) rows[0].insert(rows[0].begin() + 2, "TRAINED");
  for (int stage = 0; stage < count_stages(mesh); ++stage) {
    const int first = stage * per_stage;
    const std::string ranks =
        per_stage == 1 ? std::to_string(first) : fmt::format("{}..{}", first, first + per_stage - 1);
    if (!stages.contains(stage)) {
      rows.push_back({ranks, "not pulled"});
      continue;
    }
    const pb::Program& program = stages.at(stage);
    const auto [traffic, launches] = communication_of(program);
    std::vector<std::string> counts;
    for (const auto& [kind, count] : launches) counts.push_back(fmt::format("{} {}", count, name_of(kind)));
    rows.push_back({ranks, format_bytes(weight_bytes(program)), format_bytes(program.plan().arena_bytes()),
                    format_bytes(traffic.sent), format_bytes(traffic.received),
                    counts.empty() ? "none" : join(counts, ", ")});
    if (is_training) rows.back().insert(rows.back().begin() + 2, format_bytes(trained_bytes(program)));
  }
  fmt::print("\n  For each rank, in one run at the largest dims:\n");
  print_table(rows, "  ");
  if (const std::optional<Timeline> timeline = timeline_of(stages)) print_timeline(*timeline);
}

}  // namespace preheat::cli
