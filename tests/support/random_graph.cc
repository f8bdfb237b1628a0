#include "random_graph.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "arrays.h"
#include "ir/builder.h"

namespace preheat {
namespace {

constexpr int kSteps = 22;
constexpr int64_t kMostElements = 12000;

class Maker {
 public:
  explicit Maker(unsigned seed) : random_(seed), b_(graph_) {}

  Graph make() && {
    const Expr batch = b_.dim("batch", {1, 3});
    const Expr length = b_.dim("length", {1 + pick(2), 11});
    pool_.push_back(b_.input("text", DType::f32, {batch, length, one_of({4, 7, 16, 24})}));
    pool_.push_back(b_.input("image", DType::f32, {batch, one_of({3, 8, 16}), 3 + pick(4), pick(2) == 0 ? length : 5}));
    ids_ = b_.input("ids", DType::i64, {length});

    using Step = NodeId (Maker::*)(NodeId);
    constexpr Step kKinds[] = {&Maker::unary,  &Maker::binary,  &Maker::binary,    &Maker::scale,  &Maker::mask,
                               &Maker::cast,   &Maker::permute, &Maker::reshape,   &Maker::slice,  &Maker::pad,
                               &Maker::concat, &Maker::reduce,  &Maker::normalize, &Maker::gather, &Maker::dense,
                               &Maker::gram,   &Maker::conv,    &Maker::conv,      &Maker::pool,   &Maker::expand};
    for (int step = 0; step < kSteps; ++step) {
      const int64_t back = pick(3) == 0 ? pick(std::ssize(pool_)) : pick(2);
      const NodeId x = pool_[pool_.size() - 1 - back];
      const NodeId y = (this->*kKinds[pick(std::ssize(kKinds))])(x);
      if (y != x && bounds(product(b_.shape(y))).high <= kMostElements) pool_.push_back(y);
    }
    for (size_t i = 0; i < pool_.size(); ++i) {
      if (i + 2 >= pool_.size() || pick(6) == 0) b_.output("y" + std::to_string(i), pool_[i]);
    }
    return std::move(graph_);
  }

 private:
  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % count); }
  int64_t one_of(std::initializer_list<int64_t> values) { return values.begin()[pick(std::ssize(values))]; }
  int any_axis(NodeId x) { return static_cast<int>(pick(b_.rank(x))); }
  NodeId weight(std::vector<int64_t> shape) { return b_.weight(random_array(DType::f32, std::move(shape), random_)); }
  NodeId tanh(NodeId x) { return b_.scalar(Op::tanh, {x}); }
  NodeId times(NodeId x, double factor) { return b_.scalar(Op::mul, {x, b_.like(x, factor)}); }

  std::vector<int> some_axes(NodeId x) {
    std::vector<int> axes = {pick(2) == 0 ? b_.rank(x) - 1 : any_axis(x)};
    if (pick(3) == 0) axes.push_back(any_axis(x));
    return axes;
  }

  NodeId unary(NodeId x) {
    constexpr Op kOps[] = {Op::neg, Op::abs, Op::erf, Op::tanh, Op::sin};
    return pick(5) == 0 ? b_.scalar(Op::exp, {tanh(x)}) : b_.scalar(kOps[pick(5)], {x});
  }

  NodeId binary(NodeId x) {
    std::vector<NodeId> alike;
    std::ranges::copy_if(pool_, std::back_inserter(alike), [&](NodeId y) { return b_.shape(y) == b_.shape(x); });
    constexpr Op kOps[] = {Op::add, Op::sub, Op::mul, Op::max, Op::min};
    const NodeId other = alike[pick(std::ssize(alike))];
    return b_.scalar(kOps[pick(5)], {x, pick(2) == 0 ? other : tanh(other)});
  }

  // A scale and a shift along one axis, as batch normalisation has.
  NodeId scale(NodeId x) {
    if (b_.rank(x) < 2) return x;
    const int axis = pick(2) == 0 ? 1 : b_.rank(x) - 1;
    if (!b_.shape(x)[axis].is_constant()) return x;
    std::vector<int64_t> shape(b_.rank(x), 1);
    shape[axis] = b_.shape(x)[axis].constant_term();
    const NodeId scaled = b_.scalar(Op::mul, {x, b_.scalar(Op::exp, {weight(shape)})});
    return b_.scalar(Op::add, {scaled, weight(shape)});
  }

  NodeId mask(NodeId x) {
    const Shape shape = b_.shape(x);
    const NodeId place = b_.iota(shape, mod(flatten_index(axis_vars(shape), shape), 3));
    return b_.scalar(Op::select, {b_.scalar(Op::less, {place, b_.like(place, 1)}), b_.like(x, 0.5), x});
  }

  NodeId cast(NodeId x) {
    const NodeId wide = b_.cast(x, DType::f64);
    return b_.cast(pick(2) == 0 ? wide : times(wide, 0.7), DType::f32);
  }

  NodeId permute(NodeId x) {
    std::vector<int> order(b_.rank(x));
    std::iota(order.begin(), order.end(), 0);
    for (int i = b_.rank(x); i > 1; --i) std::swap(order[i - 1], order[pick(i)]);
    return b_.transpose(x, order);
  }

  NodeId reshape(NodeId x) {
    Shape shape = b_.shape(x);
    if (shape.empty()) return b_.reshape(x, {1});
    const int axis = any_axis(x);
    const int64_t factor = one_of({1, 2, 2, 3, 4});
    if (shape.size() < 5 && is_multiple_of(shape[axis], factor) && pick(3) > 0) {
      shape[axis] = floor_div(shape[axis], factor);
      shape.insert(shape.begin() + axis + pick(2), factor);
    } else if (axis > 0) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis);
    }
    return b_.reshape(x, shape);
  }

  NodeId slice(NodeId x) {
    if (b_.rank(x) == 0) return x;
    const int axis = any_axis(x);
    const Expr extent = b_.shape(x)[axis];
    if (pick(3) == 0) return b_.slice(x, axis, extent - 1, extent, -1);
    const Expr start = min(pick(3), extent - 1);
    const int64_t step = 1 + pick(2);
    return b_.slice(x, axis, start, ceil_div(extent - start, step), step);
  }

  NodeId pad(NodeId x) {
    if (b_.rank(x) == 0) return x;
    std::vector<Expr> before(b_.rank(x));
    std::vector<Expr> after(b_.rank(x));
    for (const int axis : some_axes(x)) {
      before[axis] = pick(3);
      after[axis] = pick(3);
    }
    return b_.pad(x, before, after, Scalar::from_real(pick(2) == 0 ? 0 : 0.25));
  }

  NodeId expand(NodeId x) {
    if (b_.rank(x) >= 4) return x;
    Shape shape = b_.shape(x);
    shape.insert(shape.begin(), 2);
    return b_.broadcast(x, shape);
  }

  NodeId concat(NodeId x) {
    if (b_.rank(x) == 0) return x;
    std::vector<NodeId> parts = {x};
    for (int64_t more = 1 + pick(2); more > 0; --more) parts.push_back(binary(x));
    return b_.concat(parts, any_axis(x));
  }

  NodeId reduce(NodeId x) {
    if (b_.rank(x) == 0) return x;
    const std::vector<int> axes = some_axes(x);
    if (pick(2) == 0) return times(b_.reduce(Op::add, x, axes, pick(2) == 0), 0.1);
    const Op combine = pick(2) == 0 ? Op::max : Op::min;
    return b_.reduce(combine, x, axes, pick(2) == 0);
  }

  NodeId normalize(NodeId x) {
    if (b_.rank(x) == 0) return x;
    const std::vector<int> axes = some_axes(x);
    const NodeId shifted = b_.scalar(Op::sub, {x, b_.reduce(Op::max, x, axes, true)});
    if (pick(2) == 0) {
      const NodeId powers = b_.scalar(Op::exp, {shifted});
      return b_.scalar(Op::div, {powers, b_.reduce(Op::add, powers, axes, true)});
    }
    const NodeId squares = b_.reduce(Op::add, b_.scalar(Op::mul, {shifted, shifted}), axes, true);
    return b_.scalar(Op::div, {shifted, b_.scalar(Op::sqrt, {b_.scalar(Op::add, {squares, b_.like(squares, 0.5)})})});
  }

  NodeId gather(NodeId x) {
    if (b_.rank(x) == 0) return x;
    const int axis = any_axis(x);
    Shape shape = b_.shape(x);
    shape[axis] = b_.shape(ids_)[0];
    const NodeId positions = b_.view(ids_, shape, {axis_vars(shape)[axis]});
    return b_.gather(x, {axis}, {positions}, axis_vars(shape));
  }

  NodeId dense(NodeId x) {
    if (b_.rank(x) < 2 || !b_.shape(x).back().is_constant()) return x;
    const NodeId y = b_.matmul(x, times(weight({b_.shape(x).back().constant_term(), one_of({1, 5, 16, 40})}), 0.3));
    return pick(2) == 0 ? y : scale(y);
  }

  // A product of two computed tensors, as attention has.
  NodeId gram(NodeId x) {
    if (b_.rank(x) < 2) return x;
    std::vector<int> order(b_.rank(x));
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[order.size() - 2], order.back());
    const NodeId flipped = b_.transpose(tanh(x), order);
    return times(pick(2) == 0 ? b_.matmul(x, flipped) : b_.matmul(flipped, x), 0.1);
  }

  struct Sliding {
    Shape positions;
    Shape taps;
    std::vector<Window> windows;
  };

  Sliding sliding(NodeId x) {
    Sliding result;
    for (int axis = 2; axis < b_.rank(x); ++axis) {
      const int64_t taps = 1 + pick(3);
      Window window{.stride = 1 + pick(2), .dilation = pick(4) == 0 ? 2 : 1};
      const int64_t reach = (taps - 1) * window.dilation;
      const bool unpadded = bounds(b_.shape(x)[axis]).low > reach && pick(3) == 0;
      window.pad = unpadded ? 0 : reach / 2;
      result.positions.push_back(floor_div(b_.shape(x)[axis] - 1 - (unpadded ? reach : 0), window.stride) + 1);
      result.taps.emplace_back(taps);
      result.windows.push_back(window);
    }
    return result;
  }

  NodeId conv(NodeId x) {
    if (b_.rank(x) < 3 || b_.rank(x) > 4 || !b_.shape(x)[1].is_constant()) return x;
    const int64_t channels = b_.shape(x)[1].constant_term();
    if (channels > 48) return x;
    const int64_t groups = one_of({1, 1, channels % 2 == 0 ? 2 : 1, channels});
    const Sliding slide = sliding(x);
    std::vector<int64_t> shape = {groups * (groups == channels ? 1 + pick(2) : one_of({5, 16, 20})), channels / groups};
    for (const Expr& taps : slide.taps) shape.push_back(taps.constant_term());
    const NodeId y = b_.conv(x, times(weight(shape), 0.2), slide.positions, slide.windows, groups);
    return pick(2) == 0 ? y : scale(y);
  }

  NodeId pool(NodeId x) {
    if (b_.rank(x) < 3 || b_.rank(x) > 4) return x;
    const Sliding slide = sliding(x);
    std::vector<int> taps(slide.taps.size());
    std::iota(taps.begin(), taps.end(), b_.rank(x));
    const Op combine = pick(2) == 0 ? Op::max : Op::add;
    return b_.reduce(
        combine, b_.windows(x, slide.positions, slide.taps, slide.windows, Scalar::from_real(pick(2) == 0 ? 0 : -2)),
        taps);
  }

  std::mt19937 random_;
  Graph graph_;
  Builder b_;
  std::vector<NodeId> pool_;
  NodeId ids_ = 0;
};

}  // namespace

Graph random_graph(unsigned seed) { return Maker(seed).make(); }

std::vector<int64_t> random_dims(const Graph& graph, std::mt19937& random) {
  std::vector<int64_t> dims;
  for (const Dim& dim : graph.dims)
    dims.push_back(dim.range.low + static_cast<int64_t>(random() % (dim.range.high - dim.range.low + 1)));
  return dims;
}

unsigned seed_count(unsigned usual) {
  const char* asked = std::getenv("PREHEAT_RANDOM_GRAPHS");
  return asked == nullptr ? usual : std::strtoul(asked, nullptr, 10);
}

}  // namespace preheat
