#include <set>

#include "base/dtype.h"
#include "base/tensor_bytes.h"
#include "serialize/format.h"
#include "serialize/ranks.h"
#include "serialize/trained.h"
#include "serialize/validation.h"

namespace preheat::validation {
namespace {

void validate_trained_type(const pb::Trained& tensor) {
  require(pb::Trained::Role_IsValid(tensor.role()), "a trained tensor has an unknown role");
  const std::optional<DType> dtype = dtype_from_number(tensor.dtype());
  require(dtype.has_value(), "a trained tensor has an unknown dtype");
  const std::optional<DType> in_model = dtype_from_number(tensor.model_dtype());
  require(!is_initializer(tensor) || in_model == dtype || (in_model && is_float(*in_model) && is_float(*dtype)),
          "a trained tensor cannot be converted to its initializer's dtype");
  const std::optional<uint64_t> bytes =
      tensor_bytes(*dtype, std::vector<int64_t>(tensor.shape().begin(), tensor.shape().end()));
  require(bytes && *bytes <= kMostBytes, "a trained tensor is too large");
  require(tensor.role() != pb::Trained::STEP || (dtype == DType::i64 && tensor.shape().empty()),
          "its count of steps is not one i64");
}

void validate_trained_parts(const pb::Trained& tensor, const Mesh& mesh) {
  const auto stages = std::ranges::find_if(mesh.axes, &MeshAxis::is_stages);
  require(!tensor.stages().empty() && are_indices(tensor.stages(), stages == mesh.axes.end() ? 1 : stages->size),
          "no stage holds a trained tensor");
  std::vector<uint64_t> left(tensor.shape().begin(), tensor.shape().end());
  std::set<uint32_t> used;
  for (const pb::Trained::Split& split : tensor.splits()) {
    require(split.mesh_axis() < mesh.axes.size() && !mesh.axes[split.mesh_axis()].is_stages &&
                used.insert(split.mesh_axis()).second && split.axis() < left.size(),
            "a trained tensor is split along an axis that is not there");
    const uint64_t ranks = mesh.axes[split.mesh_axis()].size;
    uint64_t& size = left[split.axis()];
    require(split.run() > 0 && size % ranks == 0 && size / ranks % split.run() == 0,
            "a trained tensor is not split evenly");
    size /= ranks;
  }
}

}  // namespace

void validate_trained(const pb::Program& program) {
  if (!trains(program)) return;
  require(program.states().empty(), "it has both states and trained tensors");
  const Mesh mesh = mesh_of(program);
  const auto& buffers = program.plan().buffers();
  std::vector<std::optional<uint64_t>> capacities(program.trained_size());
  for (const pb::Buffer& buffer : buffers) {
    if (buffer.kind() != pb::Buffer::STATE) continue;
    capacities[buffer.index()] = std::max(capacities[buffer.index()].value_or(0), buffer.max_bytes());
  }
  std::set<std::string_view> names;
  for (int i = 0; i < program.trained_size(); ++i) {
    const pb::Trained& tensor = program.trained(i);
    require(names.insert(tensor.name()).second, "two trained tensors have one name");
    validate_trained_type(tensor);
    validate_trained_parts(tensor, mesh);
    if (!is_held_by(tensor, mesh, static_cast<int>(program.rank()))) {
      require(!capacities[i] && !tensor.has_initial_buffer(), "it has a buffer for another stage's trained tensor");
      continue;
    }
    const uint64_t bytes = part_bytes(tensor, mesh);
    require(capacities[i] >= bytes, "a trained tensor does not fit in its buffer");
    if (!tensor.has_initial_buffer()) continue;
    const auto initial = static_cast<int>(tensor.initial_buffer());
    require(is_index(initial, buffers.size()) && buffers[initial].kind() == pb::Buffer::WEIGHT &&
                buffers[initial].max_bytes() == bytes,
            "a trained tensor's initial value is not a weight of its size");
  }
  require(std::ranges::count(program.trained(), pb::Trained::STEP, &pb::Trained::role) == 1,
          "it does not have one count of steps");
}

}  // namespace preheat::validation
