#include "base/error.h"
#include "base/limits.h"
#include "plan/packing.h"
#include "plan/plan.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

void limit_arena(uint64_t bytes) {
  if (bytes <= kMostArenaBytes) return;
  fail(ErrorKind::invalid,
       "the model's intermediate tensors need an arena of {} bytes, and the limit is {} TiB; give its dims smaller "
       "ranges with --dim",
       bytes, kMostArenaBytes >> 40);
}

}  // namespace

void plan_memory(pb::Program& program, uint64_t alignment) {
  pb::Plan& plan = *program.mutable_plan();
  uint64_t total = 0;
  for (pb::Buffer& buffer : *plan.mutable_buffers()) {
    if (buffer.kind() != pb::Buffer::ARENA) continue;
    limit_arena(buffer.max_bytes());
    if ((total += buffer.max_bytes()) > uint64_t{1} << 62) limit_arena(total);  // so no sum of sizes overflows
    buffer.set_offset(0);
  }

  std::vector<Lifetime> lifetimes = find_lifetimes(program);
  plan.set_arena_lower_bound_bytes(peak_bytes(lifetimes));
  limit_arena(plan.arena_lower_bound_bytes());
  const auto padded = [&](uint64_t bytes) { return (bytes + alignment - 1) / alignment * alignment; };
  for (Lifetime& lifetime : lifetimes) lifetime.bytes = padded(lifetime.bytes);
  const std::vector<std::vector<uint32_t>> runs = contiguous_runs(program);
  join_lifetimes(plan, runs, lifetimes);

  const Packing packing = pack_by_skyline(lifetimes, pack_by_search(lifetimes, pack_by_stream(lifetimes)));
  limit_arena(packing.bytes);
  plan.set_arena_bytes(packing.bytes);
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    plan.mutable_buffers(lifetimes[i].buffer)->set_offset(packing.offsets[i]);
  }
  for (const std::vector<uint32_t>& run : runs) {
    for (size_t i = 1; i < run.size(); ++i) {
      const pb::Buffer& before = plan.buffers(static_cast<int>(run[i - 1]));
      plan.mutable_buffers(static_cast<int>(run[i]))->set_offset(before.offset() + padded(before.max_bytes()));
    }
  }
}

}  // namespace preheat
