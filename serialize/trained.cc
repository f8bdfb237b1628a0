#include "serialize/trained.h"

#include <algorithm>
#include <numeric>

#include "preheat/dtype.h"
#include "serialize/ranks.h"

namespace preheat {

bool is_held_by(const pb::Trained& tensor, const Mesh& mesh, int rank) {
  const auto axis = std::ranges::find_if(mesh.axes, &MeshAxis::is_stages);
  const int stage = axis == mesh.axes.end() ? 0 : mesh.coordinate(rank, static_cast<int>(axis - mesh.axes.begin()));
  return std::ranges::count(tensor.stages(), stage) != 0;
}

std::vector<int> owners_of(const pb::Trained& tensor, const Mesh& mesh) {
  std::vector<int> split_axes;
  for (const pb::Trained::Split& split : tensor.splits()) split_axes.push_back(static_cast<int>(split.mesh_axis()));
  std::ranges::sort(split_axes);
  int first = 0;
  while (!is_held_by(tensor, mesh, first)) ++first;
  std::vector<int> owners;
  for (int position = 0; position < mesh.group_size(split_axes); ++position)
    owners.push_back(mesh.member(split_axes, first, position));
  return owners;
}

uint64_t whole_bytes(const pb::Trained& tensor) {
  return std::accumulate(tensor.shape().begin(), tensor.shape().end(),
                         uint64_t{size_of(static_cast<DType>(tensor.dtype()))}, std::multiplies());
}

uint64_t part_bytes(const pb::Trained& tensor, const Mesh& mesh) {
  uint64_t bytes = whole_bytes(tensor);
  for (const pb::Trained::Split& split : tensor.splits()) bytes /= mesh.axes[split.mesh_axis()].size;
  return bytes;
}

uint64_t trained_bytes(const pb::Program& program) {
  const Mesh mesh = mesh_of(program);
  uint64_t bytes = 0;
  for (const pb::Trained& tensor : program.trained()) {
    if (is_held_by(tensor, mesh, static_cast<int>(program.rank()))) bytes += part_bytes(tensor, mesh);
  }
  return bytes;
}

void for_each_run(const pb::Trained& tensor, const Mesh& mesh, int rank,
                  const std::function<void(uint64_t, uint64_t, uint64_t)>& visit) {
  const uint64_t total = part_bytes(tensor, mesh);
  if (total == 0) return;
  if (tensor.splits().empty()) return visit(0, 0, total);

  // The axes inside the innermost split one are contiguous, and count as one element here.
  const auto last = static_cast<int>(std::ranges::max(tensor.splits(), {}, &pb::Trained::Split::axis).axis());
  uint64_t element = size_of(static_cast<DType>(tensor.dtype()));
  for (int axis = last + 1; axis < tensor.shape_size(); ++axis) element *= tensor.shape(axis);
  std::vector<uint64_t> part_shape(tensor.shape().begin(), tensor.shape().end());
  uint64_t run = 0;
  for (const pb::Trained::Split& split : tensor.splits()) {
    part_shape[split.axis()] /= mesh.axes[split.mesh_axis()].size;
    if (split.axis() == last) run = std::gcd(run, split.run());
  }

  for (uint64_t in_part = 0; in_part < total; in_part += run * element) {
    uint64_t in_whole = 0;
    uint64_t stride = element;
    uint64_t rest = in_part / element;
    for (int axis = last; axis >= 0; rest /= part_shape[axis], stride *= tensor.shape(axis--)) {
      uint64_t position = rest % part_shape[axis];
      for (auto split = tensor.splits().rbegin(); split != tensor.splits().rend(); ++split) {
        if (split->axis() != axis) continue;
        const uint64_t turn = position / split->run() * mesh.axes[split->mesh_axis()].size +
                              mesh.coordinate(rank, static_cast<int>(split->mesh_axis()));
        position = turn * split->run() + position % split->run();
      }
      in_whole += position * stride;
    }
    visit(in_whole, in_part, run * element);
  }
}

}  // namespace preheat
