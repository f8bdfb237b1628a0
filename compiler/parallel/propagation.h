#pragma once

#include <optional>
#include <set>
#include <vector>

#include "parallel/roles.h"
#include "parallel/rules.h"

namespace preheat::parallel {

// How each node's work is split over the graph's mesh. A decision is never changed, so spreading them ends. Work that
// stays undecided on a mesh axis is done by all its ranks.
class Propagation {
 public:
  explicit Propagation(const Graph& graph);

  const Graph& graph() const { return graph_; }
  const std::vector<Role>& roles() const { return roles_; }
  const std::vector<NodeId>& users_of(NodeId id) const { return users_[id]; }

  bool is_decided(NodeId id, int mesh_axis) const { return work_[id][mesh_axis].has_value(); }
  Share work_of(NodeId id, int mesh_axis) const { return work_[id][mesh_axis].value_or(Share()); }
  Layout work_of(NodeId id) const;

  // False if it is decided already, or the node cannot be split so.
  bool decide(NodeId id, int mesh_axis, const Share& work);
  // Splits what the node sums over, if it sums over anything that the ranks divide.
  bool decide_summed(NodeId id, int mesh_axis);

  // Where a split of this node is one of the columns of the layer that it comes from, decides that layer now, so that
  // the layer's input cannot have it split another way.
  void claim_layer(NodeId id, int mesh_axis);

  // Carries the decisions on one mesh axis to users, and where that is exhausted to operands.
  void spread(int mesh_axis);

  // The nodes that would be decided by decide_summed() on a product and by spreading that, each with its work. None if
  // that leaves a second product with partial sums.
  using Trial = std::vector<std::pair<NodeId, Share>>;
  Trial try_summed(NodeId product, int mesh_axis);

 private:
  struct Pending {
    std::set<NodeId> users;    // of split values
    std::set<NodeId> readers;  // whose operands have not been asked to match
  };

  bool can_decide(NodeId id, int mesh_axis, const Share& work) const;
  bool take_step(int mesh_axis);
  void follow_operands(NodeId id, int mesh_axis);
  void lead_operands(NodeId id, int mesh_axis);
  void ask_for_partial(NodeId id, int mesh_axis);
  int64_t cost_of(NodeId id, int mesh_axis, const Share& work) const;

  const Graph& graph_;
  const std::vector<Role> roles_;
  const std::vector<std::vector<NodeId>> users_;
  std::vector<std::vector<std::optional<Share>>> work_;
  std::vector<Pending> pending_;  // for each mesh axis
  std::vector<NodeId> decided_;   // in order
};

}  // namespace preheat::parallel
