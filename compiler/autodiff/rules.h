// One rule for each primitive: from the gradient of a node's result, those of its operands.
#pragma once

#include "autodiff/paths.h"
#include "ir/tensor.h"

namespace preheat::autodiff {

// One node, as its rule sees it.
class Pullback {
 public:
  Pullback(NodeId id, Tensor gradient, std::span<const std::string> operators)
      : id(id), node(gradient.builder()[id]), gradient(gradient), operators_(operators) {}

  // A value of the forward pass, which may be computed again for this.
  virtual Tensor recall(NodeId value) = 0;
  // Whether a trainable weight is behind that value.
  virtual bool needs_gradient(NodeId value) const = 0;
  // Adds to the gradient of an operand, or of something behind it.
  virtual void give_to(NodeId value, Tensor term) = 0;
  [[noreturn]] void refuse() const { refuse_node(builder().graph(), id, operators_); }

  Builder& builder() const { return gradient.builder(); }
  Tensor operand(int i) { return recall(node.operands[i]); }
  Tensor result() { return recall(id); }
  // Of operand(0). One that was computed again may differ in its last bits, and so equal no part of the result.
  bool is_original(Tensor first) const { return first.id() == node.operands[0]; }
  Shape shape_of(int i) const { return builder().shape(node.operands[i]); }
  bool wants(int i) const { return needs_gradient(node.operands[i]); }
  void give(int i, Tensor term) { give_to(node.operands[i], term); }

  const NodeId id;
  const Node node;
  const Tensor gradient;

 protected:
  ~Pullback() = default;

 private:
  std::span<const std::string> operators_;
};

void pull_back_scalar(Pullback& pull);

void pull_back_view(Pullback& pull);
void pull_back_concat(Pullback& pull);
void pull_back_gather(Pullback& pull);

void pull_back_reduce(Pullback& pull);
void pull_back_scan(Pullback& pull);
void pull_back_scatter(Pullback& pull);

void pull_back_matmul(Pullback& pull);
void pull_back_conv(Pullback& pull);

void pull_back_collective(Pullback& pull);

}  // namespace preheat::autodiff
