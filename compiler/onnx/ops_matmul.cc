// Operators on matrices: MatMul, Gemm, Einsum and Det.
#include <algorithm>
#include <map>
#include <utility>

#include "onnx/operators.h"

namespace preheat::importer {
namespace {

// Each row of a determinant takes a few kernels of its own.
constexpr int64_t kLargestDeterminant = 64;

// As in NumPy: a vector on the left is one row, and on the right one column.
Tensor matmul(Tensor a, Tensor b) {
  require(a.rank() > 0 && b.rank() > 0, "a scalar has no matrix product");
  const Tensor left = a.rank() == 1 ? a.reshape({1, a.size(0)}) : a;
  const Tensor right = b.rank() == 1 ? b.reshape({b.size(0), 1}) : b;
  const Tensor result = a.sibling(a.builder().matmul(left.id(), right.id()));
  if (a.rank() > 1 && b.rank() > 1) return result;
  Shape shape = result.shape();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return result.reshape(std::move(shape));
}

Tensor swap_last_axes(Tensor x) {
  std::vector<int> order = axes_between(0, x.rank());
  if (x.rank() > 1) std::swap(order[x.rank() - 2], order[x.rank() - 1]);
  return x.transpose(order);
}

Tensor scaled(Tensor x, double factor) {
  if (factor == 1) return x;
  if (!is_float(x.dtype())) unsupported("an alpha or beta other than 1 on integers");
  return x * factor;
}

Tensor gemm(Call& call) {
  const Tensor a = call.flag("transA") ? swap_last_axes(call.input(0)) : call.input(0);
  const Tensor b = call.flag("transB") ? swap_last_axes(call.input(1)) : call.input(1);
  require(b.rank() == 2, "input 1 must be a matrix");
  const Tensor result = scaled(matmul(a, b), call.float_attribute("alpha", 1));
  call.ignore("broadcast");  // before opset 7, leave for the bias to be smaller
  const double beta = call.float_attribute("beta", 1);
  if (!call.has_input(2)) return result;
  const Tensor bias = call.input(2);
  return beta == 0 ? result : result + scaled(bias, beta).broadcast(result.shape());
}

// Gaussian elimination with partial pivoting. Each step leaves a matrix without its first row and column.
Tensor determinant(Call& call) {
  Builder& builder = call.builder();
  Tensor x = call.input_of_rank(0, 2);
  const int rows = x.rank() - 2;
  const int columns = x.rank() - 1;
  builder.require_equal(x.size(rows), x.size(columns), "the sides of a matrix with a determinant");
  const int64_t side = x.size(rows).as_constant().value_or(x.size(columns).as_constant().value_or(INT64_MAX));
  if (side > kLargestDeterminant) {
    unsupported(fmt::format("a matrix whose side varies or is longer than {}", kLargestDeterminant));
  }
  Shape batch = x.shape();
  batch.resize(rows);
  x = x.slice(rows, 0, side).slice(columns, 0, side);
  Tensor result = iota(builder, batch, 1, x.dtype());
  for (int64_t size = side; size > 0; --size) {
    const Tensor heights = abs(x.slice(columns, 0, 1));
    const Tensor row = iota(builder, heights.shape(), Expr::var(rows, size));
    const Tensor chosen =
        select(heights < heights.reduce(Op::max, {rows}), static_cast<double>(size), row).reduce(Op::min, {rows});
    const Tensor first = x.slice(rows, 0, 1);
    const Tensor pivot_row = x.gather(rows, chosen.broadcast(first.shape()), axis_vars(first.shape()));
    const Tensor pivot = pivot_row.slice(columns, 0, 1);
    result = result * select(equal(chosen, 0), pivot, -pivot).reshape(batch);
    const Tensor rest = select(equal(row, chosen), first, x).slice(rows, 1, size - 1);
    const Tensor factors = rest.slice(columns, 0, 1) / select(equal(pivot, 0), 1, pivot);
    x = rest.slice(columns, 1, size - 1) - factors * pivot_row.slice(columns, 1, size - 1);
  }
  return result;
}

// The labels of `from` that are, or are not, in `other`; each once.
std::string labels_in(const std::string& from, const std::string& other, bool present = true) {
  std::string result;
  for (const char label : from) {
    if ((other.find(label) != std::string::npos) == present && result.find(label) == std::string::npos) result += label;
  }
  return result;
}

// A chain of matrix products, from left to right. The axes of an ellipsis are labelled 1, 2, ... from its right end.
class Einsum {
 public:
  Einsum(std::string equation, const std::vector<Tensor>& inputs) {
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const std::string terms = equation.substr(0, arrow) + ",";
    std::string_view rest = terms;
    require(std::ranges::count(rest, ',') == std::ssize(inputs), "its equation must have a term for each input");
    for (const Tensor x : inputs) {
      const std::string term(rest.substr(0, rest.find(',')));
      rest.remove_prefix(term.size() + 1);
      add_operand(x, expand(term, x.rank() - static_cast<int>(term.size()) + 3));
    }
    output_ = expand(arrow == std::string::npos ? implicit_output(equation) : equation.substr(arrow + 2), ellipsis_);
    require(labels_in(output_, later_labels(0)) == output_,
            "each label of its output must be an input's, and used once");
  }

  Tensor lower() const {
    Labelled result = operands_[0];
    for (size_t i = 1; i < operands_.size(); ++i)
      result = contract(result, operands_[i], output_ + later_labels(i + 1));
    return keep_only(result, output_);
  }

 private:
  struct Labelled {
    Tensor x;
    std::string labels;
  };

  static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

  static std::string implicit_output(const std::string& equation) {
    std::string labels;
    for (char label = 'A'; label <= 'z'; ++label) {
      if (is_letter(label) && std::ranges::count(equation, label) == 1) labels += label;
    }
    return "..." + labels;
  }

  std::string expand(std::string term, int ellipsis_axes) {
    const size_t dots = term.find("...");
    if (dots != std::string::npos) term.erase(dots, 3);
    require(std::ranges::all_of(term, is_letter), "its equation is malformed");
    if (dots == std::string::npos) return term;
    require(ellipsis_axes < 'A', "its ellipsis stands for too many axes");
    for (int label = 1; label <= ellipsis_axes; ++label) term.insert(dots, 1, static_cast<char>(label));
    ellipsis_ = std::max(ellipsis_, ellipsis_axes);
    return term;
  }

  void add_operand(Tensor x, const std::string& labels) {
    require(std::ssize(labels) == x.rank(), "its equation must have a label for each axis");
    for (int axis = 0; axis < x.rank(); ++axis) {
      Expr& size = sizes_.emplace(labels[axis], 1).first->second;
      size = x.builder().broadcast_shape({size}, {x.size(axis)})[0];
      last_operand_[labels[axis]] = operands_.size();
    }
    operands_.push_back({x, labels});
  }

  std::string later_labels(size_t first) const {
    std::string labels;
    for (const auto& [label, operand] : last_operand_) {
      if (operand >= first) labels += label;
    }
    return labels;
  }

  Shape shape_of(const std::string& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  // Takes diagonals, puts the axes in the order of `kept`, and sums over the others.
  Tensor keep_only(const Labelled& operand, const std::string& kept) const {
    const std::string order = kept + labels_in(operand.labels, kept, false);
    const Shape shape = shape_of(order);
    const std::vector<Expr> vars = axis_vars(shape);
    std::vector<Expr> index;
    for (int axis = 0; axis < operand.x.rank(); ++axis) {
      index.push_back(operand.x.size(axis) == 1 ? 0 : vars[order.find(operand.labels[axis])]);
    }
    const std::vector<int> summed = axes_between(static_cast<int>(kept.size()), static_cast<int>(order.size()));
    return operand.x.view(shape, index).reduce(Op::add, summed, false);
  }

  Labelled contract(const Labelled& a, const Labelled& b, const std::string& needed) const {
    const std::string shared = labels_in(a.labels, b.labels);
    const std::string batch = labels_in(shared, needed);
    const std::string inner = labels_in(shared, needed, false);
    const std::string rows = labels_in(labels_in(a.labels, shared, false), needed);
    const std::string columns = labels_in(labels_in(b.labels, shared, false), needed);
    const auto as_matrices = [&](const Labelled& operand, const std::string& height, const std::string& width) {
      Shape shape = shape_of(batch);
      shape.insert(shape.end(), {product(shape_of(height)), product(shape_of(width))});
      return keep_only(operand, batch + height + width).reshape(std::move(shape));
    };
    const Tensor left = as_matrices(a, rows, inner);
    const Tensor right = as_matrices(b, inner, columns);
    const std::string labels = batch + rows + columns;
    return {(inner.empty() ? left * right : matmul(left, right)).reshape(shape_of(labels)), labels};
  }

  std::vector<Labelled> operands_;
  std::map<char, Expr> sizes_;
  std::map<char, size_t> last_operand_;
  std::string output_;
  int ellipsis_ = 0;
};

constexpr Operator kMatmulOperators[] = {
    {"Det", determinant, Compute::in_f32},
    {"Einsum", [](Call& call) { return Einsum(call.string_attribute("equation"), call.inputs()).lower(); }},
    {"Gemm", gemm},
    {"MatMul", [](Call& call) { return matmul(call.input(0), call.input(1)); }},
};

}  // namespace

std::span<const Operator> matmul_operators() { return kMatmulOperators; }

}  // namespace preheat::importer
