// What a program says of the ranks that run it.
#pragma once

#include <vector>

#include "base/mesh.h"
#include "program.pb.h"

namespace preheat {

Mesh mesh_of(const google::protobuf::RepeatedPtrField<pb::MeshAxis>& axes);
inline Mesh mesh_of(const pb::Program& program) { return mesh_of(program.mesh()); }
void store_mesh(const Mesh& mesh, google::protobuf::RepeatedPtrField<pb::MeshAxis>& axes);

// The mesh axes of one of the program's groups.
std::vector<int> axes_of_group(const pb::Program& program, uint32_t group);

// Makes the program of a stage the program of one of its ranks.
void set_rank(pb::Program& program, int rank);

// Where a collective's launch has its scalars.
constexpr int kPeerScalar = 0;
constexpr int kTagScalar = 1;
constexpr int kFirstCountScalar = 2;

inline int tensors_in(const pb::Launch& collective) { return collective.scalar_exprs_size() - kFirstCountScalar; }

// Whether a collective's result, or its operand, has a part for each member of the group.
inline bool has_parts(pb::Collective::Kind kind, bool of_result) {
  return kind == pb::Collective::ALL_TO_ALL ||
         kind == (of_result ? pb::Collective::ALL_GATHER : pb::Collective::REDUCE_SCATTER);
}

// Whether the kernel was compiled, and so is no library call and no collective.
inline bool has_code(const pb::Kernel& kernel) { return !kernel.has_library_product() && !kernel.has_collective(); }

// Null unless the launch is one.
const pb::Collective* collective_of(const pb::Program& program, const pb::Launch& launch);

// Whether ranks of other stages take part in the launch.
bool crosses_stages(const pb::Program& program, const pb::Launch& launch);

// The buffers that must follow each other in the arena: each bucket's results, and its operands.
std::vector<std::vector<uint32_t>> contiguous_runs(const pb::Program& program);

// "AllReduce"
std::string_view name_of(pb::Collective::Kind kind);

}  // namespace preheat
