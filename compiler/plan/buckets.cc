// Fuses collectives of one kind, group, reduction and dtype, so that many small tensors cost one exchange.
#include <algorithm>
#include <map>
#include <numeric>
#include <queue>
#include <set>
#include <tuple>

#include "base/error.h"
#include "plan/dependencies.h"
#include "plan/plan.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

using Bucket = std::vector<int>;  // launches
using Dependencies = std::vector<std::vector<int>>;

// A bucket is closed before any collective that depends on it joins another, so dependencies between buckets follow
// the order in which they close, and make no cycle.
class Filler {
 public:
  Filler(const pb::Program& program, uint64_t bucket_bytes, std::span<const int> ends)
      : program_(program), plan_(program.plan()), bucket_bytes_(bucket_bytes), ends_(ends) {}

  std::vector<Bucket> fill(const Dependencies& dependencies) && {
    std::vector<std::set<int>> behind(plan_.launches_size());  // the open buckets that each launch depends on
    for (int i = 0; i < plan_.launches_size(); ++i) {
      const pb::Launch& launch = plan_.launches(i);
      for (const int earlier : dependencies[i]) behind[i].insert(behind[earlier].begin(), behind[earlier].end());
      std::erase_if(behind[i], [&](int bucket) { return bucket < first_open_ || is_closed_[bucket]; });
      if (collective_of(program_, launch) == nullptr) continue;
      for (const int bucket : behind[i]) is_closed_[bucket] = true;
      // Each stage is planned alone, and a bucket across its transfers would hold up the pipeline.
      if (crosses_stages(program_, launch)) {
        first_open_ = static_cast<int>(buckets_.size());
      } else if (can_join(launch)) {
        behind[i] = {add(i)};
      }
    }
    std::erase_if(buckets_, [](const Bucket& bucket) { return bucket.size() == 1; });
    return std::move(buckets_);
  }

 private:
  struct Open {
    int bucket = -1;
    uint64_t bytes = 0;
  };

  const pb::Buffer& buffer(uint32_t index) const { return plan_.buffers(static_cast<int>(index)); }

  // A buffer can lie in only one bucket, and only in the arena.
  bool can_join(const pb::Launch& launch) const {
    return launch.buffers_size() == 2 && std::ranges::all_of(launch.buffers(), [&](uint32_t index) {
             return buffer(index).kind() == pb::Buffer::ARENA && buffer(index).max_bytes() > 0 &&
                    !taken_.contains(index);
           });
  }

  int add(int index) {
    const pb::Launch& launch = plan_.launches(index);
    Open& open = open_[{launch.kernel(), launch.grid_exprs(0), launch.scalar_exprs(kPeerScalar),
                        launch.scalar_exprs(kTagScalar)}];
    if (open.bucket < first_open_ || is_closed_[open.bucket]) {
      open = {static_cast<int>(buckets_.size())};
      buckets_.emplace_back();
      is_closed_.push_back(false);
    }
    buckets_[open.bucket].push_back(index);
    taken_.insert(launch.buffers().begin(), launch.buffers().end());
    open.bytes += std::max(buffer(launch.buffers(0)).max_bytes(), buffer(launch.buffers(1)).max_bytes());
    is_closed_[open.bucket] = ends_.empty() ? open.bytes >= bucket_bytes_ : std::ranges::count(ends_, count_) != 0;
    ++count_;
    return open.bucket;
  }

  const pb::Program& program_;
  const pb::Plan& plan_;
  const uint64_t bucket_bytes_;
  const std::span<const int> ends_;
  std::vector<Bucket> buckets_;
  std::vector<bool> is_closed_;
  int first_open_ = 0;  // all before it are closed
  std::map<std::tuple<uint32_t, uint32_t, uint32_t, uint32_t>, Open> open_;
  std::set<uint32_t> taken_;
  int count_ = 0;  // of the collectives that have joined one
};

uint32_t kernel_for(pb::Program& program, uint32_t single, int tensors) {
  pb::Kernel kernel = program.kernels(static_cast<int>(single));
  kernel.set_name(fmt::format("{}_x{}", kernel.name(), tensors));
  const auto& kernels = program.kernels();
  const auto found =
      std::find_if(kernels.begin(), kernels.end(), [&](const auto& one) { return one.name() == kernel.name(); });
  if (found != kernels.end()) return found - kernels.begin();
  kernel.clear_parameters();
  for (const pb::Parameter& side : program.kernels(static_cast<int>(single)).parameters()) {
    for (int i = 0; i < tensors; ++i) *kernel.add_parameters() = side;
  }
  *program.add_kernels() = std::move(kernel);
  return program.kernels_size() - 1;
}

pb::Launch join(pb::Program& program, const Bucket& bucket) {
  const auto& launches = program.plan().launches();
  pb::Launch joined = launches[bucket[0]];
  joined.set_kernel(kernel_for(program, joined.kernel(), static_cast<int>(bucket.size())));
  joined.clear_buffers();
  for (const int side : {0, 1}) {
    for (const int member : bucket) joined.add_buffers(launches[member].buffers(side));
  }
  for (const int member : std::span(bucket).subspan(1)) {
    joined.add_scalar_exprs(launches[member].scalar_exprs(kFirstCountScalar));
    joined.set_bytes(joined.bytes() + launches[member].bytes());
    joined.mutable_origins()->MergeFrom(launches[member].origins());
  }
  const std::set<uint32_t> origins(joined.origins().begin(), joined.origins().end());
  joined.mutable_origins()->Assign(origins.begin(), origins.end());
  return joined;
}

// As near to the old order as can be. `host` is the launch that does each one's work.
std::vector<int> sort_hosts(const Dependencies& dependencies, const std::vector<int>& host) {
  std::vector<std::vector<int>> followers(host.size());
  std::vector<int> waits(host.size());
  for (size_t i = 0; i < host.size(); ++i) {
    for (const int earlier : dependencies[i]) followers[host[earlier]].push_back(host[i]);
    waits[host[i]] += static_cast<int>(dependencies[i].size());
  }
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < std::ssize(host); ++i) {
    if (host[i] == i && waits[i] == 0) ready.push(i);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int follower : followers[order.back()]) {
      if (--waits[follower] == 0) ready.push(follower);
    }
  }
  if (std::ranges::count(waits, 0) != std::ssize(waits)) fail_internal("buckets of collectives made a cycle");
  return order;
}

// Collectives' kernels come after those that have code, so the numbers of those stay.
void drop_unused_collectives(pb::Program& program) {
  std::vector<bool> is_used(program.kernels_size());
  for (const pb::Launch& launch : program.plan().launches()) is_used[launch.kernel()] = true;
  google::protobuf::RepeatedPtrField<pb::Kernel> kept;
  std::vector<int> numbers;
  for (pb::Kernel& kernel : *program.mutable_kernels()) {
    const bool stays = is_used[numbers.size()] || !kernel.has_collective();
    numbers.push_back(kept.size());
    if (stays) kept.Add(std::move(kernel));
  }
  program.mutable_kernels()->Swap(&kept);
  for (pb::Launch& launch : *program.mutable_plan()->mutable_launches()) launch.set_kernel(numbers[launch.kernel()]);
}

}  // namespace

void fuse_collectives(pb::Program& program, uint64_t bucket_bytes, std::span<const int> ends) {
  const Dependencies dependencies = find_dependencies(program);
  const std::vector<Bucket> buckets = Filler(program, bucket_bytes, ends).fill(dependencies);
  if (buckets.empty()) return;
  std::vector<int> host(dependencies.size());
  std::iota(host.begin(), host.end(), 0);
  for (const Bucket& bucket : buckets) {
    *program.mutable_plan()->mutable_launches(bucket.back()) = join(program, bucket);
    for (const int member : bucket) host[member] = bucket.back();
  }
  reorder(*program.mutable_plan(), sort_hosts(dependencies, host));
  drop_unused_collectives(program);
}

}  // namespace preheat
