#include "training/loss.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/suggest.h"
#include "ir/tensor.h"

namespace preheat::training {
namespace {

int find_output(const Graph& graph, const std::string& name) {
  std::vector<std::string> names;
  std::string list;
  for (const Port& output : graph.outputs) {
    if (output.name == name) return static_cast<int>(names.size());
    list += (names.empty() ? "" : ", ") + quote(output.name);
    names.push_back(output.name);
  }
  fail(ErrorKind::invalid, "--train: the loss names {}, which is not an output{}; the model's outputs are {}",
       quote(name), did_you_mean(name, names), list);
}

Tensor target_input(Builder& builder, const std::string& name, DType dtype, const Shape& shape) {
  const Graph& graph = builder.graph();
  const auto found = std::ranges::find(graph.inputs, name, &Port::name);
  if (found == graph.inputs.end()) return {builder, builder.input(name, dtype, shape)};
  const Node& given = graph[found->node];
  if (given.shape != shape || is_float(given.dtype) != is_float(dtype)) {
    fail(ErrorKind::invalid,
         "--train: the loss needs a target of {}{}, and the input {} is {}{}; name another 'target'", name_of(dtype),
         to_string(shape, graph.style()), quote(name), name_of(given.dtype), to_string(given.shape, graph.style()));
  }
  return Tensor(builder, found->node).cast(dtype);
}

Tensor total(Tensor x) { return x.reduce(Op::add, axes_between(0, x.rank()), false); }

// A label that is no class makes the loss NaN, so that it does not pass for one.
Tensor cross_entropy(Tensor scores, const Loss& loss) {
  if (scores.rank() == 0) fail(ErrorKind::invalid, "--train: the output {} has no axis of classes", quote(loss.output));
  Builder& builder = scores.builder();
  const int last = scores.rank() - 1;
  Shape rows = scores.shape();
  rows.pop_back();
  const Tensor labels = target_input(builder, loss.target, DType::i64, rows);
  const Tensor classes = iota(builder, scores.shape(), Expr::var(last, scores.size(last)));
  const Tensor is_label = equal(classes, labels.view(scores.shape(), axis_vars(rows)));
  const Tensor shifted = scores - scores.reduce(Op::max, {last});
  const Tensor losses =
      log(exp(shifted).reduce(Op::add, {last}, false)) - select(is_label, shifted, 0).reduce(Op::add, {last}, false);
  const Tensor is_ignored = equal(labels, static_cast<double>(loss.ignore_index));
  const Tensor is_class = (labels >= 0) & (labels < iota(builder, rows, scores.size(last)));
  const Tensor count = total((!is_ignored).cast(DType::i64)).cast(scores.dtype());
  return total(select(is_ignored, 0, select(is_class, losses, NAN))) / maximum(count, 1);
}

Tensor mean_squared_error(Tensor values, DType dtype, const Loss& loss) {
  const Tensor error = values - target_input(values.builder(), loss.target, dtype, values.shape()).widened();
  return (error * error).mean(axes_between(0, error.rank()), false);
}

}  // namespace

void require_unused(const std::vector<Port>& ports, std::string_view name, std::string_view kind) {
  if (std::ranges::none_of(ports, [&](const Port& port) { return port.name == name && port.trained < 0; })) return;
  fail(ErrorKind::invalid, "--train: the step adds the {} {}, and the model has one of that name; rename that", kind,
       quote(name));
}

int add_loss(Graph& graph, const Loss& loss) {
  const int index = find_output(graph, loss.output);
  Builder builder(graph);
  const Tensor output(builder, graph.outputs[index].node);
  if (!is_float(output.dtype())) {
    fail(ErrorKind::invalid, "--train: the output {} is {}, which has no gradient; name one of floats",
         quote(loss.output), name_of(output.dtype()));
  }
  if (loss.kind == Loss::Kind::given) {
    if (product(output.shape()) == 1) return index;
    fail(ErrorKind::invalid,
         "--train: the loss must be a scalar, and the output {0} has shape {1}; reduce it in the model, or write "
         R"("loss": {{"type": "cross_entropy" or "mean_squared_error", "output": ...}})",
         quote(loss.output), to_string(output.shape(), graph.style()));
  }
  require_unused(graph.outputs, "loss", "output");
  builder.set_origins({static_cast<int>(graph.origins.size())});
  graph.origins.emplace_back("loss");
  const Tensor value = loss.kind == Loss::Kind::cross_entropy
                           ? cross_entropy(output.widened(), loss)
                           : mean_squared_error(output.widened(), output.dtype(), loss);
  builder.output("loss", value.id());
  return static_cast<int>(graph.outputs.size()) - 1;
}

}  // namespace preheat::training
