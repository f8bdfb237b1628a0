// Fourier transforms, windows and the mel scale. All are computed in f64: a spectrum's small bins are what is left
// when large terms cancel.
#include <numbers>

#include "onnx/operators.h"

namespace preheat::importer {
namespace {

constexpr int64_t kLargestSplitPrime = 4096;

// The factors of a length, each of which is one pass. A length that varies is a single pass.
std::vector<Expr> radices_of(const Expr& length) {
  if (!length.is_constant()) return {length};
  std::vector<Expr> radices;
  int64_t rest = length.constant_term();
  const auto take_all = [&](int64_t radix) {
    for (; rest % radix == 0 && rest > radix; rest /= radix) radices.emplace_back(radix);
  };
  take_all(4);
  for (int64_t radix = 2; radix <= kLargestSplitPrime && radix * radix <= rest; ++radix) take_all(radix);
  radices.emplace_back(rest);
  return radices;
}

// cos(2 pi i / period) for i below `count`.
Tensor cosines(Builder& builder, const Expr& count, const Expr& period) {
  return cos(iota(builder, {count}, Expr::var(0, count), DType::f64) * (2 * std::numbers::pi) /
             iota(builder, {count}, period, DType::f64));
}

struct Transform {
  Expr length;
  Expr bins;      // how many of the results are wanted
  int parts = 2;  // 1 for their real parts only
  bool inverse = false;
};

// One pass of Stockham's FFT. x[j, k, part, ...] is bin k of the transform of every x.size(0)-th sample from sample j.
// The result joins `radix` such transforms into one.
Tensor join_transforms(Tensor x, const Expr& radix, const Transform& joined) {
  Shape shape = x.shape();
  shape[0] = floor_div(shape[0], radix);
  shape[1] = joined.bins;
  shape[2] = joined.parts;
  shape.insert(shape.end(), {radix, x.size(2)});
  const std::vector<Expr> at = axis_vars(shape);
  const Expr& which = at[x.rank()];
  const Expr& part = at[x.rank() + 1];
  std::vector<Expr> index(at.begin(), at.begin() + x.rank());
  index[0] += which * shape[0];
  index[1] = mod(index[1], x.size(1));
  index[2] = part;
  // Each entry of the matrix that rotates a complex number is a cosine, some quarter turns on.
  const Expr turn = 4 * joined.length;
  const Expr angle = 4 * which * at[1] + (at[2] - part) * joined.length * (joined.inverse ? -1 : 1) + turn;
  const Tensor rotation = cosines(x.builder(), turn, turn).view(shape, {mod(angle, turn)});
  return (x.view(shape, index) * rotation).reduce(Op::add, {x.rank(), x.rank() + 1}, false);
}

// Cut, or padded with zeros.
Tensor with_length(Tensor x, int axis, const Expr& length) {
  Shape shape = x.shape();
  shape[axis] = length;
  const std::vector<Expr> at = axis_vars(shape);
  return x.view(shape, at, {x.size(axis) - 1 - at[axis]});
}

// The last axis of `x` holds the real part and, if there is one, the imaginary part. The result is not scaled.
Tensor fourier(Tensor x, int axis, const Transform& whole) {
  Builder& builder = x.builder();
  require(x.size(x.rank() - 1) == 1 || x.size(x.rank() - 1) == 2, "the last axis of its input must have size 1 or 2");
  builder.require_at_most(1, whole.length, "the least length of a transform");
  // The other axes go last, so that a vector of signals shares each rotation.
  std::vector<int> order = {axis, x.rank() - 1};
  for (int other = 0; other < x.rank() - 1; ++other) {
    if (other != axis) order.push_back(other);
  }
  x = with_length(x.cast(DType::f64), axis, whole.length).transpose(order);
  Shape shape = x.shape();
  shape.insert(shape.begin() + 1, 1);
  x = x.reshape(shape);
  const std::vector<Expr> radices = radices_of(whole.length);
  for (size_t pass = 0; pass + 1 < radices.size(); ++pass) {
    const Expr length = x.size(1) * radices[pass];
    x = join_transforms(x, radices[pass], {length, length, 2, whole.inverse});
  }
  shape = (x = join_transforms(x, radices.back(), whole)).shape();
  std::vector<int> back(order.size());
  for (int i = 0; i < std::ssize(order); ++i) back[order[i]] = i;
  return x.reshape({shape.begin() + 1, shape.end()}).transpose(back);
}

Expr one_side_of(const Expr& length) { return floor_div(length, 2) + 1; }

// A real signal is the real part of the inverse of one side, once each bin also stands for its mirror image.
Tensor double_mirrored_bins(Tensor spectrum, int axis, const Expr& length) {
  const Tensor side = with_length(spectrum, axis, one_side_of(length));
  const Expr bin = Expr::var(axis, side.size(axis));
  return side * iota(side.builder(), side.shape(), 1 + min(bin, 1) * one_if_at_most(2 * bin + 1, length), side.dtype());
}

Tensor dft(Call& call) {
  const Tensor x = call.input_of_rank(0, 2);
  const int64_t given_axis = call.opset() < 20   ? call.int_attribute("axis", 1)
                             : call.has_input(2) ? call.integer(call.input(2), "axis")
                                                 : -2;
  const int axis = axis_in(given_axis, x.rank());
  require(axis < x.rank() - 1, "its axis must not be the last, which holds the real and imaginary parts");
  const bool inverse = call.flag("inverse");
  const bool onesided = call.flag("onesided");
  const Expr natural = inverse && onesided ? 2 * (x.size(axis) - 1) : x.size(axis);
  const Expr length = call.has_input(1) ? call.size(call.input(1), "dft_length") : natural;
  if (!inverse) return fourier(x, axis, {length, onesided ? one_side_of(length) : length}).cast(x.dtype());
  const Tensor spectrum = onesided ? double_mirrored_bins(x, axis, length) : x;
  const Tensor sums = fourier(spectrum, axis, {length, length, onesided ? 1 : 2, /*inverse=*/true});
  return (sums / iota(call.builder(), {}, length, DType::f64)).cast(x.dtype());
}

Tensor stft(Call& call) {
  const Tensor given = call.input_of_rank(0, 2);
  require(given.rank() <= 3, "its signal must be [batch, samples, 1 or 2]");
  // PyTorch leaves out the last axis of a real signal.
  const Tensor signal = given.rank() == 2 ? given.reshape({given.size(0), given.size(1), 1}) : given;
  const Expr step = call.size(call.input(1), "frame_step");
  const Expr length = call.has_input(3)   ? call.size(call.input(3), "frame_length")
                      : call.has_input(2) ? call.input_of_rank(2, 1).size(0)
                                          : signal.size(1);
  call.builder().require_at_most(1, step, "the least frame_step");
  call.builder().require_at_most(length, signal.size(1), "the length of a frame");
  const Shape shape = {signal.size(0), floor_div(signal.size(1) - length, step) + 1, length, signal.size(2)};
  const std::vector<Expr> at = axis_vars(shape);
  Tensor frames = signal.view(shape, {at[0], at[1] * step + at[2], at[3]}).cast(DType::f64);
  if (call.has_input(2))
    frames = frames * call.input_of_shape(2, {length}, "window").cast(DType::f64).view(shape, {at[2]});
  return fourier(frames, 2, {length, call.flag("onesided", true) ? one_side_of(length) : length}).cast(given.dtype());
}

Tensor as_output_datatype(Call& call, Tensor x) {
  return x.cast(dtype_of(call.int_attribute("output_datatype", static_cast<int64_t>(DType::f32))));
}

// a0 - a1 cos(t) + a2 cos(2t), over one turn.
Tensor cosine_window(Call& call, double a0, double a1, double a2) {
  const Expr size = call.size(call.input(0), "size");
  const Tensor c = cosines(call.builder(), size, call.flag("periodic", true) ? size : size - 1);
  return as_output_datatype(call, a0 - a1 * c + a2 * (2 * c * c - 1));
}

// Triangles whose corners are evenly spaced in log(1 + hertz/700), and then rounded down to a bin.
Tensor mel_weight_matrix(Call& call) {
  Builder& builder = call.builder();
  const Expr bands = call.size(call.input(0), "num_mel_bins");
  const Expr length = call.size(call.input(1), "dft_length");
  const auto number = [&](int i) { return call.input(i).reshape({}).cast(DType::f64); };
  const Tensor low = log(1 + number(3) / 700);
  const Tensor spacing = (log(1 + number(4) / 700) - low) / iota(builder, {}, bands + 2, DType::f64);
  const Tensor hertz = 700 * (exp(low + spacing * iota(builder, {bands + 2}, Expr::var(0, bands + 2), DType::f64)) - 1);
  const Tensor corners = floor(hertz * iota(builder, {}, length + 1, DType::f64) / number(2));

  const Shape shape = {one_side_of(length), bands};
  const std::vector<Expr> at = axis_vars(shape);
  const Tensor bin = iota(builder, shape, at[0], DType::f64);
  const Tensor peak = corners.view(shape, {at[1] + 1});
  const Tensor foot = select(bin < peak, corners.view(shape, {at[1]}), corners.view(shape, {at[1] + 2}));
  return as_output_datatype(call, select(equal(bin, peak), 1, maximum(1 - abs(bin - peak) / abs(foot - peak), 0)));
}

constexpr Operator kSignalOperators[] = {
    {"BlackmanWindow", [](Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }},
    {"DFT", dft},
    {"HammingWindow", [](Call& call) { return cosine_window(call, 25.0 / 46, 21.0 / 46, 0); }},
    {"HannWindow", [](Call& call) { return cosine_window(call, 0.5, 0.5, 0); }},
    {"MelWeightMatrix", mel_weight_matrix},
    {"STFT", stft},
};

}  // namespace

std::span<const Operator> signal_operators() { return kSignalOperators; }

}  // namespace preheat::importer
