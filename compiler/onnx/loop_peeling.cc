#include <array>

#include "onnx/branches.h"
#include "onnx/loops.h"

namespace preheat::importer {
namespace {

LoopForm after_first_trip(Call& call, const LoopForm& form, const Expr& taken, const Trip& first) {
  LoopForm rest = {.initial = {first.results.begin(), first.results.begin() + std::ssize(form.initial)},
                   .limit = form.limit == kEndlessTrips + 1 ? form.limit : form.limit - 1,
                   .enters = first.goes_on ? min(taken, truth_of(call, *first.goes_on)) : taken,
                   .peeled = form.peeled + 1,
                   .failed_to_unroll = form.failed_to_unroll};
  rest.trip = [&form](const Expr& number, const Expr& is_made, const Tensors& carried) {
    return form.trip(number + 1, is_made, carried);
  };
  return rest;
}

Tensor stacked_before(Tensor first, Tensor rest) {
  require(first.rank() + 1 == rest.rank(), "the results that it stacks must have one rank");
  Shape shape = first.shape();
  shape.insert(shape.begin(), 1);
  const std::vector<Expr> at = axis_vars(shape);
  return concatenate(std::array{first.view(shape, {at.begin() + 1, at.end()}), rest}, 0);
}

}  // namespace

Tensors peel_loop(Call& call, const LoopForm& form) {
  const size_t carried = form.initial.size();
  const Expr taken = min(form.enters, one_if_at_most(1, form.limit));
  std::optional<Branch> branch(std::in_place, call.builder(), taken);
  const Trip first = form.trip(0, taken, form.initial);
  require(first.results.size() >= carried, "its body must give a value for each one that it carries");
  const LoopForm rest = after_first_trip(call, form, taken, first);
  Tensors outputs = (rest.enters == 0 || bounds(rest.limit).high <= 1 ? unroll_loop : repeat_loop)(call, rest);
  for (size_t i = carried; i < outputs.size(); ++i) outputs[i] = stacked_before(first.results[i], outputs[i]);
  branch.reset();

  for (size_t i = 0; i < carried; ++i) outputs[i] = choose(call, taken, outputs[i], form.initial[i]);
  for (Tensor& stack : std::span(outputs).subspan(carried)) {
    Shape shape = stack.shape();
    shape[0] = min(shape[0], taken * bounds(shape[0]).high);
    stack = only_when(taken, stack, shape);
  }
  return outputs;
}

}  // namespace preheat::importer
