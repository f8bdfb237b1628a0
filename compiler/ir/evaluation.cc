// What each primitive means.
#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "ir/interpreter.h"
#include "ir/lines.h"

namespace preheat {
namespace {

using Sizes = std::vector<int64_t>;

Shape shape_of(const Array& array) { return {array.shape.begin(), array.shape.end()}; }

// Steps `index` to the next position in row-major order; false after the last.
bool advance(Sizes& index, const Sizes& sizes) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < sizes[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

// Calls visit(position, values of `exprs`) for each element of a tensor, in order. Along the innermost axis, linear
// expressions are stepped rather than evaluated: weights of many millions of elements come through here.
template <typename Visit>
void walk(const Sizes& sizes, std::span<const Expr> exprs, std::span<const int64_t> dims, Visit visit) {
  if (std::ranges::count(sizes, 0) > 0) return;
  int inner = static_cast<int>(sizes.size()) - 1;
  while (inner > 0 && sizes[inner] == 1) --inner;
  std::vector<Expr> strides;
  for (const Expr& e : exprs) {
    if (const auto stride = stride_in(e, inner)) strides.push_back(*stride);
  }
  const bool stepped = inner >= 0 && strides.size() == exprs.size();
  const int64_t run = stepped ? sizes[inner] : 1;
  Sizes outer = sizes;
  if (stepped) outer[inner] = 1;

  Sizes index(sizes.size());
  Sizes values(exprs.size());
  Sizes steps(exprs.size());
  int64_t position = 0;
  do {
    for (size_t i = 0; i < exprs.size(); ++i) {
      values[i] = evaluate(exprs[i], dims, index);
      if (stepped) steps[i] = evaluate(strides[i], dims, index);
    }
    for (int64_t step = 0; step < run; ++step) {
      visit(position++, values);
      for (size_t i = 0; i < values.size(); ++i) values[i] += steps[i];
    }
  } while (advance(index, outer));
}

// Computes one node's bytes.
class Evaluation {
 public:
  Evaluation(const Node& node, std::span<const Array> operands, std::span<const int64_t> dims)
      : node_(node), operands_(operands), dims_(dims), width_(size_of(node.dtype)) {
    result_.dtype = node.dtype;
    for (const Expr& extent : node.shape) result_.shape.push_back(evaluate(extent, dims));
    count_ = result_.size();
    bytes_.resize(count_ * width_);
  }

  Array run() && {
    if (count_ > 0) {
      switch (node_.op) {
        case Op::splat: splat(); break;
        case Op::iota: iota(); break;
        case Op::weight:
        case Op::view: view(); break;
        case Op::concat: concat(); break;
        case Op::gather: gather(); break;
        case Op::reduce: reduce(); break;
        case Op::matmul: matmul(); break;
        case Op::conv: conv(); break;
        default: scalar(); break;
      }
    }
    result_.bytes = Bytes::own(std::move(bytes_));
    return std::move(result_);
  }

 private:
  void set(int64_t position, Scalar value) { store_scalar(node_.dtype, value, &bytes_[position * width_]); }

  void copy(int64_t position, const Array& source, int64_t from) {
    if (from < 0 || (from + 1) * width_ > source.bytes.view.size()) fail_internal("a view reads outside its source");
    const char* element = source.bytes.view.data() + from * width_;
    if (width_ == 4) {  // a constant size makes this one move
      std::memcpy(&bytes_[position * 4], element, 4);
    } else {
      std::memcpy(&bytes_[position * width_], element, width_);
    }
  }

  // Float sums are kept in f64, so that the oracle is more exact than what it judges.
  DType sum_dtype() const { return is_float(node_.dtype) ? DType::f64 : node_.dtype; }

  Scalar multiply_add(Scalar sum, Scalar x, Scalar y) const {
    if (is_float(node_.dtype)) return Scalar::from_real(sum.real() + x.real() * y.real());
    const Scalar term = apply(Op::mul, node_.dtype, node_.dtype, std::array{x, y});
    return apply(Op::add, node_.dtype, node_.dtype, std::array{sum, term});
  }

  void splat() {
    for (int64_t position = 0; position < count_; ++position) set(position, node_.value);
  }

  void iota() {
    walk(result_.shape, node_.index, dims_,
         [&](int64_t position, const Sizes& values) { set(position, Scalar::from_integer(values[0])); });
  }

  void view() {
    std::vector<Expr> exprs = node_.guards;
    exprs.push_back(flatten_index(node_.index, shape_of(operands_[0])));
    walk(result_.shape, exprs, dims_, [&](int64_t position, const Sizes& values) {
      if (std::all_of(values.begin(), values.end() - 1, [](int64_t guard) { return guard >= 0; })) {
        copy(position, operands_[0], values.back());
      } else {
        set(position, node_.value);
      }
    });
  }

  void concat() {
    int64_t rows = 1;
    for (int axis = 0; axis < node_.axes[0]; ++axis) rows *= result_.shape[axis];
    char* next = bytes_.data();
    for (int64_t row = 0; row < rows; ++row) {
      for (const Array& part : operands_) {
        const size_t length = part.bytes.view.size() / rows;
        next += part.bytes.view.copy(next, length, row * length);
      }
    }
  }

  void gather() {
    const Array& data = operands_[0];
    walk(result_.shape, node_.index, dims_, [&](int64_t position, Sizes index) {
      for (size_t i = 0; i < node_.axes.size(); ++i) {
        const int64_t extent = data.shape[node_.axes[i]];
        const int64_t given = operands_[1 + i].at(position).integer();
        index[node_.axes[i]] = std::clamp<int64_t>(given < 0 ? given + extent : given, 0, extent - 1);
      }
      int64_t from = 0;
      for (size_t axis = 0; axis < index.size(); ++axis) from = from * data.shape[axis] + index[axis];
      copy(position, data, from);
    });
  }

  void reduce() {
    const Array& source = operands_[0];
    std::vector<Expr> kept = axis_vars(shape_of(source));
    for (size_t i = node_.axes.size(); i-- > 0;) kept.erase(kept.begin() + node_.axes[i]);
    const Expr target = flatten_index(kept, shape_of(result_));
    std::vector<Scalar> totals(count_, identity_of(node_.combine, sum_dtype()));
    walk(source.shape, {&target, 1}, dims_, [&](int64_t position, const Sizes& values) {
      Scalar& total = totals[values[0]];
      total = apply(node_.combine, sum_dtype(), sum_dtype(), std::array{total, source.at(position)});
    });
    for (int64_t position = 0; position < count_; ++position) set(position, totals[position]);
  }

  void matmul() {
    const int64_t depth = operands_[0].shape.back();
    const int64_t columns = result_.shape.back();
    const int64_t rows = result_.shape[result_.shape.size() - 2];
    for (int64_t position = 0; position < count_; ++position) {
      const int64_t row = position / columns;  // counted across batches
      Scalar sum;
      for (int64_t k = 0; k < depth; ++k) {
        sum = multiply_add(sum, operands_[0].at(row * depth + k),
                           operands_[1].at((row / rows * depth + k) * columns + position % columns));
      }
      set(position, sum);
    }
  }

  void conv() {
    const Array& image = operands_[0];
    const Array& filters = operands_[1];
    const Sizes filter_shape(filters.shape.begin() + 1, filters.shape.end());
    const int64_t filter_size = filters.size() / filters.shape[0];
    Sizes pads;
    for (const Window& window : node_.windows) pads.push_back(evaluate(window.pad, dims_));

    Sizes at(result_.shape.size());
    for (int64_t position = 0; position < count_; ++position, advance(at, result_.shape)) {
      const int64_t group = at[1] / (filters.shape[0] / node_.groups);
      Scalar sum;
      Sizes tap(filter_shape.size());
      for (int64_t k = 0; k < filter_size; ++k, advance(tap, filter_shape)) {
        int64_t from = at[0] * image.shape[1] + group * filter_shape[0] + tap[0];
        bool inside = true;
        for (size_t axis = 0; axis < pads.size(); ++axis) {
          const Window& window = node_.windows[axis];
          const int64_t place = at[2 + axis] * window.stride + tap[1 + axis] * window.dilation - pads[axis];
          inside = inside && place >= 0 && place < image.shape[2 + axis];
          from = from * image.shape[2 + axis] + place;
        }
        if (inside) sum = multiply_add(sum, image.at(from), filters.at(at[1] * filter_size + k));
      }
      set(position, sum);
    }
  }

  void scalar() {
    std::array<Scalar, 3> values;
    std::array<size_t, 3> widths{};
    for (size_t i = 0; i < operands_.size(); ++i) widths[i] = size_of(operands_[i].dtype);
    for (int64_t position = 0; position < count_; ++position) {
      for (size_t i = 0; i < operands_.size(); ++i) {
        values[i] = load_scalar(operands_[i].dtype, operands_[i].bytes.view.data() + position * widths[i]);
      }
      set(position, apply(node_.op, operands_.back().dtype, node_.dtype, std::span(values).first(operands_.size())));
    }
  }

  const Node& node_;
  std::span<const Array> operands_;
  std::span<const int64_t> dims_;
  size_t width_;
  int64_t count_ = 0;
  Array result_;
  std::string bytes_;
};

}  // namespace

Array evaluate_node(const Node& node, std::span<const Array> operands, std::span<const int64_t> dims) {
  if (is_pinned(node.op)) fail_internal("a node was evaluated outside its graph");
  if (is_line_op(node.op)) return evaluate_lines(node, operands, dims);
  if (node.data && node.index.empty()) return *node.data;
  return Evaluation(node, node.data ? std::span(node.data.get(), 1) : operands, dims).run();
}

}  // namespace preheat
