#include "onnx/branches.h"

namespace preheat::importer {
namespace {

// Known values need no guard, and so the choice between them is known too and can be a shape.
Tensor candidate(Call& call, const Expr& taken, Tensor x, const Shape& shape) {
  const std::optional<std::vector<Expr>> known = x.shape() == shape ? call.sizes_if_known(x) : std::nullopt;
  return known ? from_exprs(call.builder(), shape, *known, x.dtype()) : only_when(taken, x, shape);
}

Expr choose_size(const Expr& taken, const Expr& then, const Expr& otherwise) {
  if ((then - otherwise).is_constant()) return otherwise + taken * (then - otherwise);
  // This form has the bounds of the larger one, by which memory is planned.
  return max(min(then, taken * bounds(then).high), min(otherwise, (1 - taken) * bounds(otherwise).high));
}

}  // namespace

Expr truth_of(Call& call, Tensor condition) {
  require(condition.dtype() == DType::boolean, "its condition must be a bool");
  const Tensor value = condition.reshape({}).cast(DType::i64);
  const std::optional<std::vector<Expr>> known = call.sizes_if_known(value);
  if (!known) return call.builder().measure(value.id(), 1);
  const Answer is_true = is_equal((*known)[0], 1);
  return is_true == Answer::unknown ? (*known)[0] : Expr(is_true == Answer::yes ? 1 : 0);
}

Tensor only_when(const Expr& taken, Tensor x, const Shape& shape) {
  return x.view(shape, axis_vars(shape), {taken - 1});
}

Tensor choose(Call& call, const Expr& taken, Tensor then, Tensor otherwise) {
  if (taken == 1 || then.id() == otherwise.id()) return then;
  if (then.rank() != otherwise.rank()) {
    fail(ErrorKind::invalid,
         "its result has rank {} or {} by a condition that is not known when the model is built; give the dims that it "
         "depends on one size with --dim, or freeze its inputs with --bind",
         then.rank(), otherwise.rank());
  }
  Shape shape;
  for (int axis = 0; axis < then.rank(); ++axis)
    shape.push_back(choose_size(taken, then.size(axis), otherwise.size(axis)));
  return select(iota(then.builder(), shape, taken, DType::boolean), candidate(call, taken, then, shape),
                candidate(call, 1 - taken, otherwise, shape));
}

}  // namespace preheat::importer
