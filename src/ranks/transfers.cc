#include "ranks/transfers.h"

#include <algorithm>
#include <climits>
#include <numeric>

#include "base/error.h"
#include "device/layout.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

[[noreturn]] void fail_damaged(const pb::Kernel& kernel, std::string_view how) {
  fail(ErrorKind::corrupt, "the program is damaged: {} {}; build the model again", quote(kernel.name()), how);
}

int size_of_group(const pb::Program& program, uint32_t group) {
  int size = 1;
  for (const int axis : program.groups(static_cast<int>(group)).axes())
    size *= static_cast<int>(program.mesh(axis).size());
  return size;
}

bool try_to_extend(Transfer& last, const Transfer& next, uint64_t alignment) {
  if (next.kind != pb::Collective::ALL_REDUCE && next.kind != pb::Collective::BROADCAST) return false;
  const uint64_t width = size_of(next.dtype);
  const uint64_t span = round_up(last.count * width, alignment);
  const auto follows = [&](const void* earlier, const void* later) {
    return reinterpret_cast<uintptr_t>(earlier) + span == reinterpret_cast<uintptr_t>(later);
  };
  if (!follows(last.operand, next.operand) || !follows(last.result, next.result)) return false;
  if (span / width + next.count > INT_MAX) return false;  // MPI's counts are ints
  last.count = span / width + next.count;
  return true;
}

}  // namespace

std::vector<int> members_of(const pb::Program& program, uint32_t group) {
  const Mesh mesh = mesh_of(program);
  const std::vector<int> axes = axes_of_group(program, group);
  std::vector<int> members(mesh.group_size(axes));
  for (int i = 0; i < std::ssize(members); ++i) members[i] = mesh.member(axes, static_cast<int>(program.rank()), i);
  return members;
}

std::vector<uint32_t> groups_in_order(const pb::Program& program) {
  std::vector<uint32_t> groups(program.groups_size());
  std::iota(groups.begin(), groups.end(), 0);
  std::ranges::sort(groups, {}, [&](uint32_t group) { return axes_of_group(program, group); });
  return groups;
}

void list_transfers(const pb::Program& program, const pb::Launch& launch, std::span<const int64_t> values,
                    std::span<void* const> addresses, uint64_t alignment, std::vector<Transfer>& transfers) {
  transfers.clear();
  if (values[launch.grid_exprs(0)] <= 0) return;
  const pb::Kernel& kernel = program.kernels(static_cast<int>(launch.kernel()));
  const pb::Collective& collective = kernel.collective();
  const int members = size_of_group(program, collective.group());
  const int64_t peer = values[launch.scalar_exprs(kPeerScalar)];
  if (peer < 0 || peer >= members) fail_damaged(kernel, "has a peer outside its group");

  const int tensors = tensors_in(launch);
  for (int i = 0; i < tensors; ++i) {
    Transfer transfer = {.kind = collective.kind(),
                         .reduction = collective.reduction(),
                         .dtype = static_cast<DType>(kernel.parameters(0).dtype()),
                         .count = static_cast<uint64_t>(values[launch.scalar_exprs(kFirstCountScalar + i)]),
                         .peer = static_cast<int>(peer)};
    if (transfer.count == 0) continue;
    for (int p = i; p < launch.buffers_size(); p += tensors) {
      const bool is_result = kernel.parameters(p).written();
      const uint64_t parts = has_parts(collective.kind(), is_result) ? members : 1;
      const uint64_t room = bytes_in_run(program.plan().buffers(static_cast<int>(launch.buffers(p))), values);
      if (transfer.count > room / parts / size_of(transfer.dtype)) fail_damaged(kernel, "does not fit in its buffers");
      if (is_result) transfer.result = addresses[launch.buffers(p)];
      if (!is_result) transfer.operand = addresses[launch.buffers(p)];
    }
    if (transfers.empty() || !try_to_extend(transfers.back(), transfer, alignment)) transfers.push_back(transfer);
  }
}

std::string describe_collective(const pb::Program& program, const pb::Launch& launch, std::span<const int64_t> values) {
  const pb::Collective& collective = *collective_of(program, launch);
  if (collective.kind() < pb::Collective::SEND) {
    return fmt::format("the {} over {}", name_of(collective.kind()),
                       mesh_of(program).name_of(axes_of_group(program, collective.group())));
  }
  return fmt::format("the {} rank {}", collective.kind() == pb::Collective::SEND ? "Send to" : "Recv from",
                     members_of(program, collective.group()).at(values[launch.scalar_exprs(kPeerScalar)]));
}

}  // namespace preheat
