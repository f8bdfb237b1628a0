// The primitives that only move elements.
#include "autodiff/rules.h"
#include "autodiff/view_transpose.h"

namespace preheat::autodiff {

void pull_back_view(Pullback& pull) {
  pull.give(0, transpose_view(pull.gradient, pull.shape_of(0), pull.node.index, pull.node.guards));
}

void pull_back_concat(Pullback& pull) {
  const int axis = pull.node.axes[0];
  Expr start;
  for (int part = 0; part < std::ssize(pull.node.operands); ++part) {
    const Expr length = pull.shape_of(part)[axis];
    if (pull.wants(part)) pull.give(part, pull.gradient.slice(axis, start, length));
    start += length;
  }
}

void pull_back_gather(Pullback& pull) {
  const Shape source = pull.shape_of(0);
  std::map<int, Tensor> positions;
  for (int i = 0; i < std::ssize(pull.node.axes); ++i) {
    const int axis = pull.node.axes[i];
    const Tensor given = pull.operand(1 + i);
    const Tensor length = iota(pull.builder(), given.shape(), source[axis]);
    positions.emplace(axis, clamp(select(given < 0, given + length, given), 0, length - 1));
  }
  pull.give(0, scatter_back(pull.gradient, source, pull.node.index, {}, positions));
}

}  // namespace preheat::autodiff
