#pragma once

#include <span>
#include <string>
#include <vector>

namespace preheat {

constexpr int kMostRanks = 4096;
constexpr int kMostMeshAxes = 8;

struct MeshAxis {
  std::string name;
  int size = 1;
  // The pipeline's stages: ranks that differ on this axis run different graphs, and all others run the same one.
  bool is_stages = false;

  bool operator==(const MeshAxis&) const = default;
};

// The ranks of a job, in row-major order: neighbours on the last axis are neighbours in the job.
//
// A group is the ranks that differ only on some of the axes, which are listed rising. Its members are in row-major
// order of those axes, which is the order of their ranks too.
struct Mesh {
  std::vector<MeshAxis> axes;  // none for a program of one device

  int ranks() const;
  int coordinate(int rank, int axis) const;
  // The rank that has `position` on `axis`, and otherwise the coordinates of `rank`.
  int moved(int rank, int axis, int position) const;

  int group_size(std::span<const int> group) const;
  // Where `rank` is in its own group.
  int position_in(std::span<const int> group, int rank) const;
  // The rank at `position` in the group of `rank`.
  int member(std::span<const int> group, int rank, int position) const;
  bool crosses_stages(std::span<const int> group) const;
  // "data+model"
  std::string name_of(std::span<const int> group) const;

  bool operator==(const Mesh&) const = default;
};

// "data=2,model=2"
std::string to_string(const Mesh& mesh);

}  // namespace preheat
