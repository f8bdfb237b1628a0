#include "onnx/branches.h"
#include "onnx/loops.h"

namespace preheat::importer {
namespace {

// The values that a loop carries and those that it stacks, as its trips are unrolled.
class Unrolling {
 public:
  Unrolling(Call& call, Tensors carried) : call_(call), carried_(std::move(carried)), last_(carried_) {}

  // A trip is made only if the one before it was, so it reads that one's results with no guard, at their own sizes.
  const Tensors& carried() const { return carried_; }

  // `taken` is 0 for a trip that is lowered only to learn its shapes.
  void add_trip(const Expr& taken, std::span<const Tensor> results) {
    require(results.size() >= carried_.size(), "its body must give a value for each one that it carries");
    for (size_t i = 0; i < carried_.size() && taken != 0; ++i) {
      last_[i] = choose(call_, taken, results[i], last_[i]);
      carried_[i] = results[i];
    }
    stacked_.resize(results.size() - carried_.size());
    for (size_t i = 0; i < stacked_.size(); ++i) {
      const Tensor result = results[carried_.size() + i];
      Shape shape = result.shape();
      shape.insert(shape.begin(), 1);
      if (!stacked_[i].empty()) shape = require_shape_of(stacked_[i][0], shape, taken);
      const std::vector<Expr> vars = axis_vars(shape);
      stacked_[i].push_back(result.view(shape, {vars.begin() + 1, vars.end()}, {taken - 1}).id());
    }
  }

  // The carried values, then each stack of `trips` results, along axis 0.
  Tensors outputs(const Expr& trips) const {
    Builder& builder = call_.builder();
    Tensors all = last_;
    for (const std::vector<NodeId>& parts : stacked_)
      all.push_back(Tensor(builder, builder.concat(parts, 0)).slice(0, 0, trips));
    return all;
  }

 private:
  // A trip that is not made has no say in the shape of a stack.
  Shape require_shape_of(NodeId first, const Shape& shape, const Expr& taken) const {
    Builder& builder = call_.builder();
    Shape wanted = builder.shape(first);
    require(wanted.size() == shape.size(), "the results that it stacks must have one rank");
    const Branch branch(builder, taken);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      builder.require_equal(shape[axis], wanted[axis], "the sizes of the results that it stacks");
    return wanted;
  }

  Call& call_;
  Tensors carried_;
  Tensors last_;  // as the last trip that is made leaves them
  std::vector<std::vector<NodeId>> stacked_;
};

void limit_trips(int64_t trips) {
  if (trips <= kUsualMostTrips) return;
  fail(ErrorKind::invalid, "it would be unrolled for more than {} trips, which is the limit", kUsualMostTrips);
}

}  // namespace

Tensors unroll_loop(Call& call, const LoopForm& form) {
  Expr goes_on = form.enters;
  Unrolling unrolling(call, form.initial);
  // The trips before `first`, from which on `goes_on` has not changed.
  Expr earlier_trips;
  int64_t first = 0;
  Expr trips;
  for (int64_t number = 0;; ++number) {
    const Expr taken = min(goes_on, one_if_at_most(number + 1, form.limit));
    if (taken == 0 && number > 0) break;
    limit_trips(number + 1);
    std::optional<Branch> branch(std::in_place, call.builder(), taken);
    const Trip trip = form.trip(number, taken, unrolling.carried());
    branch.reset();
    unrolling.add_trip(taken, trip.results);
    trips = earlier_trips + goes_on * max(min(form.limit, number + 1) - first, 0);

    if (one_if_at_most(number + 2, form.limit) == 0 || taken == 0) continue;
    const std::optional<std::vector<Expr>> known =
        trip.goes_on ? call.sizes_if_known(*trip.goes_on) : std::vector<Expr>{1};
    if (!trip.goes_on || !known) limit_trips(bounds(form.limit).high);
    if (known == std::vector<Expr>{1}) continue;
    goes_on = known ? min(taken, truth_of(call, *trip.goes_on))
                    : truth_of(call, only_when(taken, *trip.goes_on, trip.goes_on->shape()));
    earlier_trips = trips;
    first = number + 1;
  }
  return unrolling.outputs(trips);
}

}  // namespace preheat::importer
