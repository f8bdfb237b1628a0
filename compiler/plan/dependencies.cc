#include "plan/dependencies.h"

#include <algorithm>

#include "serialize/ranks.h"

namespace preheat {

std::vector<std::vector<int>> find_dependencies(const pb::Program& program) {
  const pb::Plan& plan = program.plan();
  std::vector<std::vector<int>> dependencies(plan.launches_size());
  std::vector<int> writers(plan.buffers_size(), -1);
  std::vector<std::vector<int>> readers(plan.buffers_size());  // since the last write
  int last_between_stages = -1;
  for (int i = 0; i < plan.launches_size(); ++i) {
    const pb::Launch& launch = plan.launches(i);
    const pb::Kernel& kernel = program.kernels(static_cast<int>(launch.kernel()));
    std::vector<int>& earlier = dependencies[i];
    for (int p = 0; p < launch.buffers_size(); ++p) {
      const uint32_t buffer = launch.buffers(p);
      if (writers[buffer] >= 0) earlier.push_back(writers[buffer]);
      if (kernel.parameters(p).written()) {
        earlier.insert(earlier.end(), readers[buffer].begin(), readers[buffer].end());
        readers[buffer].clear();
        writers[buffer] = i;
      } else {
        readers[buffer].push_back(i);
      }
    }
    if (crosses_stages(program, launch)) {
      if (last_between_stages >= 0) earlier.push_back(last_between_stages);
      last_between_stages = i;
    }
    std::erase(earlier, i);
    std::ranges::sort(earlier);
    earlier.erase(std::unique(earlier.begin(), earlier.end()), earlier.end());
  }
  return dependencies;
}

void reorder(pb::Plan& plan, const std::vector<int>& order) {
  google::protobuf::RepeatedPtrField<pb::Launch> launches;
  for (const int i : order) launches.Add(std::move(*plan.mutable_launches(i)));
  plan.mutable_launches()->Swap(&launches);
}

}  // namespace preheat
