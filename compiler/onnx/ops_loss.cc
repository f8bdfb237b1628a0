// Classification losses. Scores are [N, classes, ...], and labels have the same axes but for the classes.
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

Tensor read_labels(Call& call) {
  Shape shape = call.input_of_rank(0, 2).shape();
  shape.erase(shape.begin() + 1);
  return call.input_of_shape(1, shape, "labels");
}

Tensor score_of_label(Tensor scores, Tensor labels) {
  std::vector<Expr> index = axis_vars(labels.shape());
  index.insert(index.begin() + 1, 0);
  return scores.gather(1, labels, std::move(index));
}

Tensor weigh_and_reduce(Call& call, Tensor losses, Tensor labels) {
  Tensor weights = losses.filled(1);
  if (call.has_input(2)) {
    weights = call.input_of_shape(2, {call.input(0).size(1)}, "weights").widened().gather(0, labels, {0});
    losses = losses * weights;
  }
  if (call.has_attribute("ignore_index")) {
    const Tensor ignored = equal(labels.cast(DType::i64), iota(call.builder(), {}, call.int_attribute("ignore_index")));
    losses = select(ignored, 0, losses);
    weights = select(ignored, 0, weights);
  }
  const std::string reduction = call.choice("reduction", {"mean", "sum", "none"});
  const std::vector<int> axes = axes_between(0, losses.rank());
  if (reduction != "none") losses = losses.reduce(Op::add, axes, false);
  if (reduction == "mean") losses = losses / weights.reduce(Op::add, axes, false);
  return losses.cast(call.input(0).dtype());
}

Tensor negative_log_likelihood(Call& call) {
  const Tensor labels = read_labels(call);
  return weigh_and_reduce(call, -score_of_label(call.input(0), labels).widened(), labels);
}

// The label's score is picked first, so that the log-probabilities are stored only if they are an output.
Tensor softmax_cross_entropy(Call& call) {
  const Tensor labels = read_labels(call);
  const Tensor scores = call.input(0).widened();
  const Tensor greatest = scores.reduce(Op::max, {1});
  const Tensor log_sum = log(exp(scores - greatest).reduce(Op::add, {1}));
  call.set_output(1, (scores - greatest - log_sum).cast(call.input(0).dtype()));
  const Tensor picked = score_of_label(call.input(0), labels).widened() - greatest.reshape(labels.shape());
  return weigh_and_reduce(call, log_sum.reshape(labels.shape()) - picked, labels);
}

constexpr Operator kLossOperators[] = {
    {"NegativeLogLikelihoodLoss", negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy},
};

}  // namespace

std::span<const Operator> loss_operators() { return kLossOperators; }

}  // namespace preheat::importer
