#include <cmath>
#include <numbers>

#include "autodiff/rules.h"

namespace preheat::autodiff {
namespace {

// A slope may be infinite where nothing flows back, as in the side of a select that is not taken, or in the exponential
// of a saturated sigmoid.
Tensor times_steep(Tensor gradient, Tensor slope) { return select(equal(gradient, 0), 0, gradient * slope); }

// At a tie each side gets half, which is exact for sums such as max(x, 0) + log(1 + exp(-abs(x))).
Tensor if_beyond(Tensor gradient, Tensor low, Tensor high) {
  return select(low < high, gradient, select(equal(low, high), gradient * 0.5, 0));
}

Tensor of_quotient(Pullback& pull, int side) {
  const Tensor divisor = pull.operand(1);
  const bool is_fixed = pull.builder()[divisor.id()].op == Op::splat;
  if (side == 0 && is_fixed) return pull.gradient / divisor;
  if (side == 0) return times_steep(pull.gradient, 1 / divisor);
  // The gradient goes in before the second division, where the slope alone may underflow, as in log(sigmoid(-50)).
  return select(equal(pull.gradient, 0), 0, -(pull.gradient * (pull.operand(0) / divisor)) / divisor);
}

Tensor of_power(Pullback& pull, int side) {
  const Tensor base = pull.operand(0);
  const Tensor exponent = pull.operand(1);
  if (side == 1) return times_steep(pull.gradient, select(equal(base, 0), 0, pull.result() * log(base)));
  const Tensor is_root_of_zero = equal(base, 0) & (exponent > 0) & (exponent < 1);  // as in of_root
  return times_steep(pull.gradient,
                     select(equal(exponent, 0) | is_root_of_zero, 0, exponent * pow(base, exponent - 1)));
}

// A root is most often a norm or a deviation, whose gradient at 0 is 0. An infinite slope would make it NaN.
Tensor of_root(Tensor gradient, Tensor root) { return times_steep(gradient, select(equal(root, 0), 0, 0.5 / root)); }

Tensor of_remainder(Pullback& pull, int side) {
  if (side == 0) return pull.gradient;
  return pull.gradient * scalar_op(Op::round, {(pull.result() - pull.operand(0)) / pull.operand(1)});
}

Tensor of_unary(Pullback& pull) {
  const Tensor g = pull.gradient;
  const auto square = [](Tensor x) { return x * x; };
  switch (pull.node.op) {
    case Op::cast: return g.cast(pull.builder().dtype(pull.node.operands[0]));
    case Op::neg: return -g;
    case Op::exp: return times_steep(g, pull.result());
    case Op::log: return times_steep(g, 1 / pull.operand(0));
    case Op::sqrt: return of_root(g, pull.result());
    case Op::erf: return g * (exp(-square(pull.operand(0))) * (2 * std::numbers::inv_sqrtpi));
    case Op::tanh: return g * (1 - square(pull.result()));
    case Op::sin: return g * cos(pull.operand(0));
    case Op::cos: return -(g * sin(pull.operand(0)));
    case Op::abs: {
      const Tensor x = pull.operand(0);
      return select(x < 0, -g, select(x > 0, g, 0));
    }
    default: pull.refuse();
  }
}

Tensor of_operand(Pullback& pull, int side) {
  const Tensor g = pull.gradient;
  switch (pull.node.op) {
    case Op::add: return g;
    case Op::sub: return side == 0 ? g : -g;
    case Op::mul: return g * pull.operand(1 - side);
    case Op::div: return of_quotient(pull, side);
    case Op::rem: return of_remainder(pull, side);
    case Op::pow: return of_power(pull, side);
    case Op::min: return if_beyond(g, pull.operand(side), pull.operand(1 - side));
    case Op::max: return if_beyond(g, pull.operand(1 - side), pull.operand(side));
    case Op::select: return side == 1 ? select(pull.operand(0), g, 0) : select(pull.operand(0), 0, g);
    default: return of_unary(pull);
  }
}

}  // namespace

void pull_back_scalar(Pullback& pull) {
  for (int side = 0; side < std::ssize(pull.node.operands); ++side) {
    if (pull.wants(side)) pull.give(side, of_operand(pull, side));
  }
}

}  // namespace preheat::autodiff
