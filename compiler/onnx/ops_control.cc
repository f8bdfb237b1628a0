// If, Loop and Scan.
#include <algorithm>

#include "onnx/branches.h"
#include "onnx/loops.h"
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

Tensor set_outputs(Call& call, const Tensors& outputs) {
  require(!outputs.empty() && std::ssize(outputs) >= call.output_count(),
          "it has more outputs than its subgraph gives");
  for (int i = 0; i < call.output_count(); ++i) call.set_output(i, outputs[i]);
  return outputs[0];
}

Tensors lower_when(Call& call, const Expr& taken, std::string_view subgraph) {
  const Branch branch(call.builder(), taken);
  return call.lower_subgraph(subgraph, {});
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

LoopForm loop_form(Call& call) {
  LoopForm form = {.enters = call.has_input(1) ? truth_of(call, call.input(1)) : 1};
  for (int i = 2; i < call.input_count(); ++i) form.initial.push_back(call.input(i));
  form.trip = [&call](const Expr& number, const Expr& /*taken*/, const Tensors& carried) {
    Tensors inputs = {iota(call.builder(), {}, number), iota(call.builder(), {}, 1, DType::boolean)};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Tensors results = call.lower_subgraph("body", inputs);
    require(!results.empty(), "its body must give a condition");
    if (!call.has_input(1) && call.sizes_if_known(results[0]) != std::vector<Expr>{1}) {
      fail(ErrorKind::invalid,
           "it has no condition input, yet its body's condition can be false, which the standard ignores and ONNX "
           "Runtime obeys; give it a condition input of true to have it obeyed");
    }
    return Trip{results[0], {results.begin() + 1, results.end()}};
  };
  return form;
}

Tensor loop(Call& call) {
  LoopForm form = loop_form(call);
  require(call.has_input(0) || call.has_input(1), "with neither a trip count nor a condition it never ends");
  if (!call.has_input(0)) return set_outputs(call, lower_loop(call, form));
  const Tensor count = call.input(0);
  require(count.dtype() == DType::i64, "its trip count must be an i64");
  if (!call.sizes_if_known(count)) {
    const Builder::Mark start = call.builder().mark();
    try {
      const Tensor clamped = clamp(count.reshape({}), 0, static_cast<double>(kEndlessTrips + 1));
      form.limit = call.builder().measure(clamped.id(), kEndlessTrips + 1);
      return set_outputs(call, repeat_loop(call, form));
    } catch (const Error& error) {
      // With the count frozen it can be unrolled.
      if (error.kind() != ErrorKind::invalid) throw;
      call.rewind(start);
      try {
        call.size(count, "trip count");
      } catch (const UnboundInputs& unbound) {
        throw UnboundInputs(fmt::format("{}. To unroll it, {}", error.what(), unbound.what()), unbound.inputs);
      } catch (const Error&) {
        throw error;
      }
    }
  }
  form.limit = min(call.size(count, "trip count"), kEndlessTrips + 1);
  return set_outputs(call, lower_loop(call, form));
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
  LoopForm form = {.initial = {inputs.begin(), inputs.end() - scanned_count}, .limit = scanned[0].size(0)};
  form.trip = [&](const Expr& number, const Expr& taken, Tensors arguments) {
    for (const Tensor x : scanned) {
      Shape shape = x.shape();
      shape.erase(shape.begin());
      std::vector<Expr> index = axis_vars(shape);
      index.insert(index.begin(), number);
      arguments.push_back(x.view(shape, index, {taken - 1}));
    }
    return Trip{.results = call.lower_subgraph("body", arguments)};
  };

  Tensors outputs = lower_loop(call, form);
  const std::span stacks = std::span(outputs).subspan(form.initial.size());
  const std::vector<int64_t> output_axes = one_for_each(call, "scan_output_axes", stacks.size());
  const std::vector<int64_t> output_directions = one_for_each(call, "scan_output_directions", stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) {
    stacks[i] =
        move_axis(reversed_if(output_directions[i] != 0, stacks[i]), 0, axis_in(output_axes[i], stacks[i].rank()));
  }
  return set_outputs(call, outputs);
}

constexpr Operator kControlOperators[] = {{"If", if_node}, {"Loop", loop}, {"Scan", scan}};

}  // namespace

std::span<const Operator> control_operators() { return kControlOperators; }

}  // namespace preheat::importer
