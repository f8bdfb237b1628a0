// Nodes that run only when a condition holds. A condition is 1 or 0, in terms of the dims.
#pragma once

#include "onnx/call.h"

namespace preheat::importer {

// Where only the data tells, this takes a new dim.
Expr truth_of(Call& call, Tensor condition);

// What is lowered while this lives is computed and checked only where `taken` is 1.
class Branch {
 public:
  Branch(Builder& builder, const Expr& taken) : builder_(builder), outer_(builder.condition()) {
    builder.set_condition(min(outer_, taken));
  }
  Branch(const Branch&) = delete;
  ~Branch() { builder_.set_condition(outer_); }

 private:
  Builder& builder_;
  Expr outer_;
};

// `x` as if of that shape where `taken` is 1; elsewhere it is not read, and so not computed.
Tensor only_when(const Expr& taken, Tensor x, const Shape& shape);

// The two may differ in size.
Tensor choose(Call& call, const Expr& taken, Tensor then, Tensor otherwise);

}  // namespace preheat::importer
