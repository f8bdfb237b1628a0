// If, Loop and Scan. A branch becomes nodes that run only when it is taken, and a loop is unrolled.
#include <algorithm>

#include "onnx/operators.h"

namespace preheat::importer {
namespace {

using Tensors = std::vector<Tensor>;

constexpr int64_t kMostTrips = 4096;

Tensor set_outputs(Call& call, const Tensors& outputs) {
  require(!outputs.empty() && std::ssize(outputs) >= call.output_count(),
          "it has more outputs than its subgraph gives");
  for (int i = 0; i < call.output_count(); ++i) call.set_output(i, outputs[i]);
  return outputs[0];
}

// 1 or 0, in terms of the dims. Where only the data tells, that takes a new dim.
Expr truth_of(Call& call, Tensor condition) {
  require(condition.dtype() == DType::boolean, "its condition must be a bool");
  const Tensor value = condition.reshape({}).cast(DType::i64);
  const std::optional<std::vector<Expr>> known = call.sizes_if_known(value);
  if (!known) return call.builder().measure(value.id(), 1);
  const Answer is_true = is_equal((*known)[0], 1);
  return is_true == Answer::unknown ? (*known)[0] : Expr(is_true == Answer::yes ? 1 : 0);
}

Tensors lower_when(Call& call, const Expr& taken, std::string_view subgraph, const Tensors& inputs = {}) {
  Builder& builder = call.builder();
  const Expr outer = builder.condition();
  builder.set_condition(min(outer, taken));
  Tensors outputs = call.lower_subgraph(subgraph, inputs);
  builder.set_condition(outer);
  return outputs;
}

// `x` as if of that shape where `taken` is 1; elsewhere it is not read, and so not computed.
Tensor only_when(const Expr& taken, Tensor x, const Shape& shape) {
  return x.view(shape, axis_vars(shape), {taken - 1});
}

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

Tensor if_node(Call& call) {
  const Expr taken = truth_of(call, call.input(0));
  if (taken.is_constant()) {
    call.ignore(taken == 0 ? "then_branch" : "else_branch");
    return set_outputs(call, call.lower_subgraph(taken == 0 ? "else_branch" : "then_branch", {}));
  }
  Tensors outputs = lower_when(call, taken, "then_branch");
  const Tensors others = lower_when(call, 1 - taken, "else_branch");
  require(outputs.size() == others.size(), "its branches must have equally many outputs");
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = choose(call, taken, outputs[i], others[i]);
  return set_outputs(call, outputs);
}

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
    const Expr outer = builder.condition();
    builder.set_condition(min(outer, taken));
    for (size_t axis = 0; axis < shape.size(); ++axis)
      builder.require_equal(shape[axis], wanted[axis], "the sizes of the results that it stacks");
    builder.set_condition(outer);
    return wanted;
  }

  Call& call_;
  Tensors carried_;
  Tensors last_;  // as the last trip that is made leaves them
  std::vector<std::vector<NodeId>> stacked_;
};

void limit_trips(int64_t trips, std::string_view fix) {
  if (trips <= kMostTrips) return;
  fail(ErrorKind::invalid, "it can make more than {} trips, which is the limit; {}", kMostTrips, fix);
}

Tensor loop(Call& call) {
  constexpr std::string_view kLowerTheCount = "give it a trip count that cannot be greater than that";
  Builder& builder = call.builder();
  Tensors carried;
  for (int i = 2; i < call.input_count(); ++i) carried.push_back(call.input(i));
  const Expr limit = call.has_input(0) ? call.size(call.input(0), "trip count") : Expr(kMostTrips + 1);
  const bool is_counted = !call.has_input(1);
  Expr goes_on = is_counted ? 1 : truth_of(call, call.input(1));
  Unrolling unrolling(call, std::move(carried));
  // The trips before `first`, from which on `goes_on` has not changed.
  Expr earlier_trips;
  int64_t first = 0;
  Expr trips;
  for (int64_t trip = 0;; ++trip) {
    const Expr taken = min(goes_on, one_if_at_most(trip + 1, limit));
    if (taken == 0 && trip > 0) break;
    limit_trips(trip + 1, kLowerTheCount);
    Tensors inputs = {iota(builder, {}, trip), iota(builder, {}, 1, DType::boolean)};
    inputs.insert(inputs.end(), unrolling.carried().begin(), unrolling.carried().end());
    const Tensors results = lower_when(call, taken, "body", inputs);
    require(!results.empty(), "its body must give a condition");
    unrolling.add_trip(taken, std::span(results).subspan(1));

    trips = earlier_trips + goes_on * max(min(limit, trip + 1) - first, 0);

    const std::optional<std::vector<Expr>> known = call.sizes_if_known(results[0]);
    const bool is_last = one_if_at_most(trip + 2, limit) == 0;
    if (is_last || taken == 0 || known == std::vector<Expr>{1}) continue;
    if (is_counted) {
      fail(ErrorKind::invalid,
           "it has no condition input, yet its body's condition can be false, which the standard ignores and ONNX "
           "Runtime obeys; give it a condition input of true to have it obeyed");
    }
    if (!known) limit_trips(bounds(limit).high, kLowerTheCount);
    goes_on = known ? min(taken, truth_of(call, results[0]))
                    : truth_of(call, only_when(taken, results[0], results[0].shape()));
    earlier_trips = trips;
    first = trip + 1;
  }
  return set_outputs(call, unrolling.outputs(trips));
}

Tensor move_axis(Tensor x, int from, int to) {
  std::vector<int> order = axes_between(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return x.transpose(order);
}

Tensor reversed_if(bool reverse, Tensor x) { return reverse ? x.slice(0, x.size(0) - 1, x.size(0), -1) : x; }

std::vector<int64_t> one_for_each(Call& call, std::string_view name, size_t count) {
  std::vector<int64_t> values = call.ints_attribute(name, std::vector<int64_t>(count, 0));
  require(values.size() == count, fmt::format("its {} must have {} entries", name, count));
  return values;
}

Tensor scan(Call& call) {
  if (call.opset() < 9) unsupported("its form of opset 8");
  Builder& builder = call.builder();
  const Tensors inputs = call.inputs();
  const int64_t scanned_count = call.int_attribute("num_scan_inputs");
  require(scanned_count >= 1 && scanned_count <= std::ssize(inputs), "num_scan_inputs must count some of its inputs");
  const std::vector<int64_t> axes = one_for_each(call, "scan_input_axes", scanned_count);
  const std::vector<int64_t> directions = one_for_each(call, "scan_input_directions", scanned_count);
  Tensors scanned(inputs.end() - scanned_count, inputs.end());
  for (size_t i = 0; i < scanned.size(); ++i) {
    scanned[i] = reversed_if(directions[i] != 0, move_axis(scanned[i], axis_in(axes[i], scanned[i].rank()), 0));
    builder.require_equal(scanned[i].size(0), scanned[0].size(0), "the lengths of the scanned inputs");
  }
  const Expr length = scanned[0].size(0);
  limit_trips(bounds(length).high, "narrow the range of the scanned axis with --dim");

  Unrolling unrolling(call, {inputs.begin(), inputs.end() - scanned_count});
  for (int64_t trip = 0; trip < std::max<int64_t>(bounds(length).high, 1); ++trip) {
    const Expr taken = one_if_at_most(trip + 1, length);
    Tensors arguments = unrolling.carried();
    for (const Tensor x : scanned) {
      Shape shape = x.shape();
      shape.erase(shape.begin());
      std::vector<Expr> index = axis_vars(shape);
      index.insert(index.begin(), trip);
      arguments.push_back(x.view(shape, index, {taken - 1}));
    }
    unrolling.add_trip(taken, lower_when(call, taken, "body", arguments));
  }

  Tensors outputs = unrolling.outputs(length);
  const std::span stacks = std::span(outputs).subspan(unrolling.carried().size());
  const std::vector<int64_t> output_axes = one_for_each(call, "scan_output_axes", stacks.size());
  const std::vector<int64_t> output_directions = one_for_each(call, "scan_output_directions", stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) {
    stacks[i] =
        move_axis(reversed_if(output_directions[i] != 0, stacks[i]), 0, axis_in(output_axes[i], stacks[i].rank()));
  }
  return set_outputs(call, outputs);
}

constexpr Operator kOperators[] = {{"If", if_node}, {"Loop", loop}, {"Scan", scan}};

}  // namespace

std::span<const Operator> control_operators() { return kOperators; }

}  // namespace preheat::importer
