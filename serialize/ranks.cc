#include "serialize/ranks.h"

#include <algorithm>
#include <array>

namespace preheat {

Mesh mesh_of(const google::protobuf::RepeatedPtrField<pb::MeshAxis>& axes) {
  Mesh mesh;
  for (const pb::MeshAxis& axis : axes) {
    mesh.axes.push_back({axis.name(), static_cast<int>(axis.size()), axis.is_stages()});
  }
  return mesh;
}

void store_mesh(const Mesh& mesh, google::protobuf::RepeatedPtrField<pb::MeshAxis>& axes) {
  axes.Clear();
  for (const MeshAxis& axis : mesh.axes) {
    pb::MeshAxis& stored = *axes.Add();
    stored.set_name(axis.name);
    stored.set_size(axis.size);
    stored.set_is_stages(axis.is_stages);
  }
}

std::vector<int> axes_of_group(const pb::Program& program, uint32_t group) {
  const auto& axes = program.groups(static_cast<int>(group)).axes();
  return {axes.begin(), axes.end()};
}

void set_rank(pb::Program& program, int rank) {
  const Mesh mesh = mesh_of(program);
  program.set_rank(rank);
  for (pb::Dim& dim : *program.mutable_dims()) {
    if (!dim.has_mesh_axis()) continue;
    dim.set_min(mesh.coordinate(rank, static_cast<int>(dim.mesh_axis())));
    dim.set_max(dim.min());
  }
}

const pb::Collective* collective_of(const pb::Program& program, const pb::Launch& launch) {
  const pb::Kernel& kernel = program.kernels(static_cast<int>(launch.kernel()));
  return kernel.has_collective() ? &kernel.collective() : nullptr;
}

bool crosses_stages(const pb::Program& program, const pb::Launch& launch) {
  const pb::Collective* collective = collective_of(program, launch);
  if (collective == nullptr) return false;
  const auto& axes = program.groups(static_cast<int>(collective->group())).axes();
  return std::any_of(axes.begin(), axes.end(), [&](int axis) { return program.mesh(axis).is_stages(); });
}

std::vector<std::vector<uint32_t>> contiguous_runs(const pb::Program& program) {
  std::vector<std::vector<uint32_t>> runs;
  if (program.groups().empty()) return runs;
  for (const pb::Launch& launch : program.plan().launches()) {
    if (collective_of(program, launch) == nullptr || tensors_in(launch) == 1) continue;
    const auto middle = launch.buffers().begin() + tensors_in(launch);
    runs.emplace_back(launch.buffers().begin(), middle);
    runs.emplace_back(middle, launch.buffers().end());
  }
  return runs;
}

std::string_view name_of(pb::Collective::Kind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"AllReduce", "AllGather", "ReduceScatter", "AllToAll", "Broadcast", "Send", "Recv"});
  static_assert(kNames.size() == pb::Collective::Kind_ARRAYSIZE);
  return kNames.at(kind);
}

}  // namespace preheat
