// Works out small tensors from the dims while a graph is being built, so that they can decide shapes. It evaluates
// primitives, so every operator takes part through its ordinary lowering.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace preheat::importer {

constexpr int64_t kMostKnownElements = 256;

// A constant of any dtype or, if it depends on the dims, exactly numerator/denominator. Only floats have a
// denominator other than 1.
struct Element {
  std::optional<Scalar> constant;
  Expr numerator;
  int64_t denominator = 1;

  // Of an integer or bool tensor.
  Expr integer() const { return constant ? Expr(constant->integer()) : numerator; }
};

struct Known {
  std::vector<Element> elements;  // row-major
  bool from_weights = false;      // then only an operator that cannot be lowered without them may look
};

class KnownValues {
 public:
  explicit KnownValues(const Graph& graph) : graph_(graph) {}

  // Null if the node is large, has a shape that varies, or depends on an input. Valid until the next call.
  const Known* find(NodeId node);
  // After nodes have been taken back.
  void forget_removed() { known_.resize(std::min<size_t>(known_.size(), graph_.size())); }

 private:
  std::optional<Known> work_out(const Node& node) const;
  std::optional<Element> element_of(const Node& node, int64_t position) const;
  std::optional<Element> read(NodeId source, std::span<const Expr> index) const;
  std::optional<Element> reduce(const Node& node, std::vector<Expr> index) const;

  const Graph& graph_;
  std::vector<std::optional<Known>> known_;  // by node
};

}  // namespace preheat::importer
