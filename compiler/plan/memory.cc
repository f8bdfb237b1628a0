#include "base/error.h"
#include "plan/packing.h"
#include "plan/plan.h"
#include "serialize/format.h"

namespace preheat {
namespace {

void require_within_limit(uint64_t bytes, uint64_t limit) {
  if (bytes > limit) {
    fail(ErrorKind::invalid, "the model's tensors need more than {} TiB; give its dims smaller ranges with --dim",
         kMostBytes >> 40);
  }
}

}  // namespace

void plan_memory(pb::Program& program, uint64_t alignment) {
  pb::Plan& plan = *program.mutable_plan();
  uint64_t total = 0;
  for (pb::Buffer& buffer : *plan.mutable_buffers()) {
    require_within_limit(buffer.max_bytes(), kMostBytes);
    require_within_limit(total += buffer.max_bytes(), uint64_t{1} << 62);  // so no sum of sizes overflows
    if (buffer.kind() == pb::Buffer::ARENA) buffer.set_offset(0);
  }

  std::vector<Lifetime> lifetimes = find_lifetimes(program);
  plan.set_arena_lower_bound_bytes(peak_bytes(lifetimes));
  for (Lifetime& lifetime : lifetimes) lifetime.bytes = (lifetime.bytes + alignment - 1) / alignment * alignment;

  const Packing packing = pack_by_search(lifetimes, pack_by_stream(lifetimes));
  require_within_limit(packing.bytes, kMostBytes);
  plan.set_arena_bytes(packing.bytes);
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    plan.mutable_buffers(lifetimes[i].buffer)->set_offset(packing.offsets[i]);
  }
}

}  // namespace preheat
