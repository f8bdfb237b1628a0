#pragma once

#include <map>
#include <span>
#include <vector>

#include "ir/builder.h"

namespace preheat::autodiff {

// Gives the backward pass the values of the forward pass: kept until then, or computed again.
//
// An elementwise function of one large tensor is always computed again, since that costs less than storing it. So is
// every node of a segment, but for what a later segment reads.
class SavedValues {
 public:
  // `parts` and `segments` have a number for each node, or -1 for one that belongs to none. What passes between parts
  // is kept, since they may be on different ranks.
  SavedValues(Builder& builder, std::span<const int> parts, std::span<const int> segments);

  NodeId recall(NodeId id);

 private:
  enum class Way {
    kept,
    once,
    each_time,  // so short that every kernel should have its own
  };

  void choose_cheap(std::span<const int> parts);
  void choose_segments(std::span<const int> segments);
  NodeId add_again(NodeId id, std::vector<NodeId> operands);

  Builder& builder_;
  const Graph& graph_;
  std::vector<Way> ways_;
  std::map<NodeId, NodeId> made_;
  int64_t tag_ = 0;
};

}  // namespace preheat::autodiff
