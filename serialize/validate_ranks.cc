#include <set>

#include "serialize/format.h"
#include "serialize/ranks.h"
#include "serialize/validation.h"

namespace preheat::validation {
namespace {

void validate_mesh(const pb::Program& program) {
  uint64_t ranks = 1;
  for (const pb::MeshAxis& axis : program.mesh()) {
    ranks *= axis.size();
    require(ranks >= 1 && ranks <= kMostRanks, "its mesh is empty or too large");
  }
  require(program.rank() < ranks, "its rank is outside its mesh");
  const Mesh mesh = mesh_of(program);
  for (const pb::Dim& dim : program.dims()) {
    if (!dim.has_mesh_axis()) continue;
    require(is_index(dim.mesh_axis(), program.mesh_size()) && dim.min() == dim.max() &&
                dim.min() == mesh.coordinate(static_cast<int>(program.rank()), static_cast<int>(dim.mesh_axis())),
            "a coordinate is not its rank's");
  }
  std::set<std::vector<int>> groups;
  for (int i = 0; i < program.groups_size(); ++i) {
    const Indices& axes = program.groups(i).axes();
    require(are_indices(axes, program.mesh_size()) &&
                std::adjacent_find(axes.begin(), axes.end(), std::greater_equal()) == axes.end() &&
                mesh.group_size(axes_of_group(program, i)) > 1 && groups.insert(axes_of_group(program, i)).second,
            "a group is not a set of its mesh's axes");
  }
}

void validate_kernel(const pb::Program& program, const pb::Kernel& kernel) {
  const pb::Collective& collective = kernel.collective();
  require(pb::Collective::Kind_IsValid(collective.kind()) && pb::Collective::Reduction_IsValid(collective.reduction()),
          "a collective is of an unknown kind");
  require(is_index(collective.group(), program.groups_size()), "a collective names a group that is not there");
  require(!kernel.on_host() && !kernel.has_library_product() && kernel.module_bytes() == 0,
          "a collective has code of its own");
}

void validate_call(const pb::Kernel& kernel, const pb::Launch& launch) {
  const pb::Collective::Kind kind = kernel.collective().kind();
  const int tensors = tensors_in(launch);
  const int results = kind == pb::Collective::SEND ? 0 : tensors;
  const int operands = launch.buffers_size() - results;
  const bool may_lack_operand = kind == pb::Collective::RECV || kind == pb::Collective::BROADCAST;
  require(tensors >= 1 && (tensors == 1 || (results == tensors && operands == tensors)) &&
              (operands == 0 ? may_lack_operand : operands == tensors && kind != pb::Collective::RECV),
          "a collective has the wrong number of tensors");
  for (int i = 0; i < launch.buffers_size(); ++i) {
    const pb::Parameter& parameter = kernel.parameters(i);
    require(parameter.written() == (i < results) && parameter.dtype() == kernel.parameters(0).dtype(),
            "a collective has the wrong parameters");
  }
  require(std::ssize(std::set<uint32_t>(launch.buffers().begin(), launch.buffers().end())) == launch.buffers_size(),
          "a collective has one buffer twice");
}

void validate_buckets(const pb::Program& program) {
  const uint64_t alignment = buffer_alignment(parse_target(program.target()).device);
  std::set<uint32_t> members;
  for (const std::vector<uint32_t>& run : contiguous_runs(program)) {
    uint64_t next = program.plan().buffers(static_cast<int>(run[0])).offset();
    for (const uint32_t index : run) {
      const pb::Buffer& buffer = program.plan().buffers(static_cast<int>(index));
      require(buffer.kind() == pb::Buffer::ARENA && buffer.max_bytes() > 0 && buffer.offset() == next &&
                  members.insert(index).second,
              "a bucket's buffers do not follow each other");
      next += (buffer.max_bytes() + alignment - 1) / alignment * alignment;
    }
  }
}

}  // namespace

void validate_ranks(const pb::Program& program) {
  validate_mesh(program);
  for (const pb::Kernel& kernel : program.kernels()) {
    if (kernel.has_collective()) validate_kernel(program, kernel);
  }
  for (const pb::Launch& launch : program.plan().launches()) {
    const pb::Kernel& kernel = program.kernels(static_cast<int>(launch.kernel()));
    if (kernel.has_collective()) validate_call(kernel, launch);
  }
  validate_buckets(program);
}

}  // namespace preheat::validation
