#include "base/mesh.h"

#include <algorithm>

#include "base/error.h"

namespace preheat {
namespace {

int stride_of(const Mesh& mesh, int axis) {
  int stride = 1;
  for (const MeshAxis& later : std::span(mesh.axes).subspan(axis + 1)) stride *= later.size;
  return stride;
}

}  // namespace

int Mesh::ranks() const { return stride_of(*this, -1); }

int Mesh::coordinate(int rank, int axis) const { return rank / stride_of(*this, axis) % axes[axis].size; }

int Mesh::moved(int rank, int axis, int position) const {
  return rank + (position - coordinate(rank, axis)) * stride_of(*this, axis);
}

int Mesh::group_size(std::span<const int> group) const {
  int size = 1;
  for (const int axis : group) size *= axes[axis].size;
  return size;
}

int Mesh::position_in(std::span<const int> group, int rank) const {
  int position = 0;
  for (const int axis : group) position = position * axes[axis].size + coordinate(rank, axis);
  return position;
}

int Mesh::member(std::span<const int> group, int rank, int position) const {
  for (size_t i = group.size(); i-- > 0;) {
    rank = moved(rank, group[i], position % axes[group[i]].size);
    position /= axes[group[i]].size;
  }
  return rank;
}

bool Mesh::crosses_stages(std::span<const int> group) const {
  return std::ranges::any_of(group, [&](int axis) { return axes[axis].is_stages; });
}

std::string Mesh::name_of(std::span<const int> group) const {
  std::string name;
  for (const int axis : group) name += (name.empty() ? "" : "+") + printable(axes[axis].name);
  return name;
}

std::string to_string(const Mesh& mesh) {
  std::string text;
  for (const MeshAxis& axis : mesh.axes) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", printable(axis.name), axis.size);
  }
  return text;
}

}  // namespace preheat
