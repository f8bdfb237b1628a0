// Normalisations. Variances are of centred values, which do not cancel as a mean of squares would.
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

struct Normalised {
  Tensor values;
  Tensor mean;
  Tensor inverse_deviation;
};

Tensor inverse_root_mean_square(Call& call, Tensor x, const std::vector<int>& axes) {
  // It can only ask for less precision than is used here, or for f64, which ONNX Runtime ignores too.
  call.ignore("stash_type");
  return 1 / sqrt((x * x).mean(axes) + call.float_attribute("epsilon", 1e-5));
}

Normalised normalise(Call& call, Tensor x, const std::vector<int>& axes) {
  const Tensor mean = x.mean(axes);
  const Tensor centred = x - mean;
  const Tensor inverse = inverse_root_mean_square(call, centred, axes);
  return {centred * inverse, mean, inverse};
}

Tensor scale_channels(Tensor x, Tensor scale, Tensor shift) {
  return x * along_channels(scale.cast(x.dtype()), x) + along_channels(shift.cast(x.dtype()), x);
}

struct Moments {
  Tensor mean;
  Tensor variance;
};

// The batch's own moments. The running ones move towards them, and are outputs.
Moments train_batch_norm(Call& call, Tensor x, bool per_channel) {
  std::vector<int> axes = axes_between(2, per_channel ? x.rank() : 0);
  axes.push_back(0);
  const NodeId first = call.builder().graph().size();
  const Tensor centred = x - x.mean(axes);
  const Moments batch{x.mean(axes, false), (centred * centred).mean(axes, false)};
  for (Node& node : std::span(call.builder().graph().nodes).subspan(first)) {
    if (node.op == Op::reduce && call.training() != nullptr) node.tag = kBatchMomentTag;
  }
  const double momentum = call.float_attribute("momentum", 0.9);
  const auto moved = [&](Tensor given, Tensor current) {
    const Tensor running = call.training() != nullptr ? call.training()->read_statistic(given) : given;
    const Tensor target = current.reshape(running.shape());
    const Tensor next = (running.cast(x.dtype()) * momentum + target * (1 - momentum)).cast(running.dtype());
    if (call.training() != nullptr) call.training()->write_statistic(given, next);
    return next;
  };
  call.set_output(1, moved(call.input(3), batch.mean));
  call.set_output(2, moved(call.input(4), batch.variance));
  return batch;
}

Tensor batch_norm(Call& call) {
  const Tensor x = call.input_of_rank(0, 1).widened();
  const auto vector = [&](int i) { return call.input(i).cast(x.dtype()); };
  const auto running = [&](int i) {
    return call.training() != nullptr ? call.training()->read_statistic(call.input(i)).cast(x.dtype()) : vector(i);
  };
  const bool per_channel = call.flag("spatial", true);
  const bool training = call.opset() < 7    ? !call.flag("is_test")
                        : call.opset() < 14 ? call.output_count() > 1
                                            : call.flag("training_mode");
  call.ignore("momentum");
  const Moments moments = training ? train_batch_norm(call, x, per_channel) : Moments{running(3), running(4)};
  const Tensor scale = vector(1) / sqrt(moments.variance + call.float_attribute("epsilon", 1e-5));
  const Tensor shift = vector(2) - moments.mean * scale;
  const Tensor y = x.rank() > 1 && scale.rank() == 1 ? scale_channels(x, scale, shift)
                                                     : x * scale.broadcast(x.shape()) + shift.broadcast(x.shape());
  return y.cast(call.input(0).dtype());
}

Tensor instance_norm(Call& call) {
  const Tensor x = call.input_of_rank(0, 2);
  return scale_channels(normalise(call, x, axes_between(2, x.rank())).values, call.input(1), call.input(2));
}

Tensor group_norm(Call& call) {
  const Tensor x = call.input_of_rank(0, 2);
  const int64_t groups = call.int_attribute("num_groups");
  require(groups > 0, "num_groups must be positive");
  Shape shape = x.shape();
  shape[1] = floor_div(shape[1], groups);
  shape.insert(shape.begin() + 1, groups);
  const Tensor grouped = normalise(call, x.reshape(shape), axes_between(2, x.rank() + 1)).values;
  // Until opset 21 the scale and bias had a value for each group, not for each channel.
  if (call.opset() < 21) return scale_channels(grouped, call.input(1), call.input(2)).reshape(x.shape());
  return scale_channels(grouped.reshape(x.shape()), call.input(1), call.input(2));
}

std::vector<int> trailing_axes(Call& call) {
  const int rank = call.input(0).rank();
  return axes_between(call.axis_attribute(rank, -1), rank);
}

Tensor layer_norm(Call& call) {
  const Tensor x = call.input(0);
  const Normalised normal = normalise(call, x, trailing_axes(call));
  const DType stash = dtype_of(call.int_attribute("stash_type", static_cast<int64_t>(DType::f32)));
  call.set_output(1, normal.mean.cast(stash));
  call.set_output(2, normal.inverse_deviation.cast(stash));
  const Tensor scaled = normal.values * call.input(1).broadcast(x.shape());
  return call.has_input(2) ? scaled + call.input(2).broadcast(x.shape()) : scaled;
}

// Its result has the dtype of the scale, which need not be the input's.
Tensor rms_norm(Call& call) {
  const Tensor given = call.input(0);
  const Tensor scale = call.input(1);
  const Tensor x = given.cast(is_half(given.dtype()) ? DType::f32 : given.dtype());
  const Tensor normal = x * inverse_root_mean_square(call, x, trailing_axes(call));
  return normal.cast(scale.dtype()) * scale.broadcast(x.shape());
}

Tensor lp_norm(Call& call) {
  const Tensor x = call.input(0);
  const int axis = call.axis_attribute(x.rank(), -1);
  const int64_t p = call.int_attribute("p", 2);
  require(p == 1 || p == 2, "p must be 1 or 2");
  const Tensor norm = p == 1 ? abs(x).reduce(Op::add, {axis}) : sqrt((x * x).reduce(Op::add, {axis}));
  return select(equal(norm, 0), 0, x / norm);
}

Tensor mean_variance_norm(Call& call) {
  const Tensor x = call.input(0);
  std::vector<int> axes = axes_in(call.ints_attribute("axes", {{0, 2, 3}}), x.rank());
  if (axes.empty()) axes = axes_between(0, x.rank());
  const Tensor centred = x - x.mean(axes);
  return centred / (sqrt((centred * centred).mean(axes)) + call.float_attribute("epsilon", 1e-9));
}

Tensor local_response_norm(Call& call) {
  const Tensor x = call.input_of_rank(0, 2);
  const int64_t size = call.int_attribute("size");
  require(size > 0, "its size must be positive");
  Shape shape = x.shape();
  shape.push_back(size);
  std::vector<Expr> index = axis_vars(x.shape());
  index[1] += Expr::var(x.rank(), size) - (size - 1) / 2;
  const Tensor squares = (x * x).view(shape, index, {index[1], shape[1] - 1 - index[1]});
  const double weight = call.float_attribute("alpha", 1e-4) / static_cast<double>(size);
  const Tensor base = squares.reduce(Op::add, {x.rank()}, false) * weight + call.float_attribute("bias", 1);
  return x / pow(base, call.float_attribute("beta", 0.75));
}

constexpr Operator kNormOperators[] = {
    {"BatchNormalization", batch_norm},
    {"GroupNormalization", group_norm, Compute::in_f32},
    {"InstanceNormalization", instance_norm, Compute::in_f32},
    {"LRN", local_response_norm, Compute::in_f32},
    {"LayerNormalization", layer_norm, Compute::in_f32},
    {"LpNormalization", lp_norm, Compute::in_f32},
    {"MeanVarianceNormalization", mean_variance_norm, Compute::in_f32},
    {"RMSNormalization", rms_norm},
};

}  // namespace

std::span<const Operator> norm_operators() { return kNormOperators; }

}  // namespace preheat::importer
