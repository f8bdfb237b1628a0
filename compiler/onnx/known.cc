#include "onnx/known.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "onnx/tensor.h"

namespace preheat::importer {
namespace {

// Arithmetic on the dims is given up past these limits, and is then left to run time.
constexpr int64_t kLargestOperand = int64_t{1} << 31;
constexpr int64_t kLargestDenominator = 1 << 16;
constexpr int kMostAtoms = 128;

bool within(const Expr& e, int64_t limit) {
  const Interval range = bounds(e);
  return range.low >= -limit && range.high <= limit;
}

bool has_few_atoms(const Expr& e, int& budget) {
  for (const Term& term : e.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (--budget < 0 || !has_few_atoms(atom->a, budget) || !has_few_atoms(atom->b, budget)) return false;
    }
  }
  return true;
}

// Nothing unless the dtype holds `value` for all dims.
std::optional<Element> integer_element(const Expr& value, DType dtype) {
  const Interval range = bounds(value);
  const int64_t highest = Scalar::highest(dtype == DType::u64 ? DType::i64 : dtype).integer();
  int budget = kMostAtoms;
  if (range.low < Scalar::lowest(dtype).integer() || range.high > highest || !has_few_atoms(value, budget)) {
    return std::nullopt;
  }
  if (const auto number = value.as_constant()) return Element{Scalar::from_integer(*number)};
  return Element{.numerator = value};
}

// Nothing unless the numerator is small enough that the float is exact, for a denominator that is a power of two.
// For any other it is rounded, but never across a whole number.
std::optional<Element> real_element(const Expr& numerator, int64_t denominator, DType dtype) {
  const int64_t exact_below = dtype == DType::bf16 ? 1 << 8 : dtype == DType::f16 ? 1 << 11 : 1 << 24;
  int budget = kMostAtoms;
  if (denominator > kLargestDenominator || !within(numerator, exact_below - denominator) ||
      !has_few_atoms(numerator, budget)) {
    return std::nullopt;
  }
  if (const auto number = numerator.as_constant()) {
    return Element{Scalar::of(dtype, static_cast<double>(*number) / static_cast<double>(denominator))};
  }
  return Element{.numerator = numerator, .denominator = denominator};
}

std::optional<Element> as_fraction(const Element& x) {
  if (!x.constant) return x;
  const double scaled = x.constant->real() * kLargestDenominator;
  if (scaled != std::floor(scaled) || std::fabs(x.constant->real()) > kLargestOperand) return std::nullopt;
  const int64_t common = std::gcd(static_cast<int64_t>(scaled), kLargestDenominator);
  return Element{.numerator = static_cast<int64_t>(scaled) / common, .denominator = kLargestDenominator / common};
}

bool is_exact(const Element& fraction) { return std::has_single_bit(static_cast<uint64_t>(fraction.denominator)); }

std::optional<Expr> truncating_div(const Expr& a, const Expr& b) {
  const Interval divisor = bounds(b);
  if (divisor.low < 0 && divisor.high > 0) return std::nullopt;
  // The algebra takes a*b/b to be a, where the kernels' x/0 is 0. ONNX leaves that case undefined.
  const Expr sign = divisor.low < 0 ? -1 : 1;
  return sign * (floor_div(max(a, 0), sign * b) - floor_div(max(-a, 0), sign * b));
}

std::optional<Expr> apply_to_integers(Op op, DType dtype, const Expr& a, const Expr& b) {
  // These cannot overflow, and meet the INT64 sentinels of slices.
  if ((op == Op::min || op == Op::max) && is_at_most(a, b) == Answer::yes) return op == Op::min ? a : b;
  if ((op == Op::min || op == Op::max) && is_at_most(b, a) == Answer::yes) return op == Op::min ? b : a;
  if (op == Op::equal && is_equal(a, b) == Answer::no) return 0;
  if (!within(a, kLargestOperand) || !within(b, kLargestOperand)) return std::nullopt;
  switch (op) {
    case Op::neg: return -a;
    case Op::abs: return max(a, -a);
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div: return truncating_div(a, b);
    case Op::rem: {
      const auto quotient = truncating_div(a, b);
      return quotient ? std::optional(a - *quotient * b) : std::nullopt;
    }
    case Op::min: return min(a, b);
    case Op::max: return max(a, b);
    case Op::equal: return one_if_at_most(a, b) * one_if_at_most(b, a);
    case Op::less: return one_if_at_most(a + 1, b);
    case Op::less_equal: return one_if_at_most(a, b);
    default: break;
  }
  if (dtype != DType::boolean) return std::nullopt;
  return op == Op::bit_and ? min(a, b) : op == Op::bit_or ? max(a, b) : max(a - b, b - a);
}

std::optional<Element> apply_to_fractions(Op op, DType dtype, const Element& a, const Element& b) {
  if (op == Op::floor) return real_element(floor_div(a.numerator, a.denominator), 1, dtype);
  if (op == Op::ceil) return real_element(ceil_div(a.numerator, a.denominator), 1, dtype);
  if (!is_exact(a) || !is_exact(b) || !within(a.numerator, kLargestOperand) || !within(b.numerator, kLargestOperand)) {
    return std::nullopt;
  }
  if (op == Op::mul) return real_element(a.numerator * b.numerator, a.denominator * b.denominator, dtype);
  if (op == Op::div) {
    const int64_t divisor = b.numerator.as_constant().value_or(0);
    if (divisor == 0) return std::nullopt;
    return real_element(a.numerator * (divisor < 0 ? -b.denominator : b.denominator), a.denominator * std::abs(divisor),
                        dtype);
  }
  const bool compares = traits_of(op).gives_bool;
  if (!compares && op != Op::add && op != Op::sub && op != Op::neg && op != Op::min && op != Op::max)
    return std::nullopt;
  const int64_t common = std::max(a.denominator, b.denominator);
  const auto result =
      apply_to_integers(op, dtype, a.numerator * (common / a.denominator), b.numerator * (common / b.denominator));
  if (!result) return std::nullopt;
  return compares ? integer_element(*result, DType::boolean) : real_element(*result, common, dtype);
}

// Of an element that depends on the dims.
std::optional<Element> cast(DType from, DType to, const Element& x) {
  if (to == DType::boolean) return integer_element(min(max(x.numerator, -x.numerator), 1), to);
  if (!is_float(to)) return integer_element(*truncating_div(x.numerator, x.denominator), to);
  return is_float(from) && !is_exact(x) ? std::nullopt : real_element(x.numerator, x.denominator, to);
}

// `dtype` is that of the last operand.
std::optional<Element> apply_to_elements(Op op, DType dtype, DType result, std::span<const Element> operands) {
  std::vector<Scalar> constants;
  for (const Element& operand : operands) {
    if (operand.constant) constants.push_back(*operand.constant);
  }
  if (constants.size() == operands.size()) return Element{apply(op, dtype, result, constants)};
  if (op == Op::cast) return cast(dtype, result, operands[0]);
  if (op == Op::select && operands[0].constant) return operands[operands[0].integer() != 0 ? 1 : 2];
  if (is_float(dtype)) {
    if (op == Op::select) return std::nullopt;
    const auto a = as_fraction(operands.front());
    const auto b = as_fraction(operands.back());
    return a && b ? apply_to_fractions(op, dtype, *a, *b) : std::nullopt;
  }
  const Expr a = operands[op == Op::select ? 1 : 0].integer();
  const Expr b = operands.back().integer();
  if (dtype == DType::u64 && !(is_nonnegative(a) && is_nonnegative(b))) return std::nullopt;
  if (op == Op::select) {
    if (!within(a, kLargestOperand) || !within(b, kLargestOperand)) return std::nullopt;
    return integer_element(b + operands[0].integer() * (a - b), result);
  }
  const auto value = apply_to_integers(op, dtype, a, b);
  return value ? integer_element(*value, result) : std::nullopt;
}

}  // namespace

const Known* KnownValues::find(NodeId node) {
  while (std::ssize(known_) <= node) known_.push_back(work_out(graph_[static_cast<NodeId>(known_.size())]));
  return known_[node] ? &*known_[node] : nullptr;
}

std::optional<Known> KnownValues::work_out(const Node& node) const {
  if (is_pinned(node.op) || is_contraction(node.op) || is_line_op(node.op)) return std::nullopt;
  Known known{.from_weights = node.op == Op::weight};
  for (const NodeId operand : node.operands) {
    if (!known_[operand]) return std::nullopt;
    known.from_weights |= known_[operand]->from_weights;
  }
  int64_t count = 1;
  for (const Expr& extent : node.shape) {
    if (!extent.is_constant() || extent.constant_term() > kMostKnownElements) return std::nullopt;
    count *= extent.constant_term();
    if (count > kMostKnownElements) return std::nullopt;
  }
  for (int64_t position = 0; position < count; ++position) {
    std::optional<Element> element = element_of(node, position);
    if (!element) return std::nullopt;
    known.elements.push_back(std::move(*element));
  }
  return known;
}

std::optional<Element> KnownValues::element_of(const Node& node, int64_t position) const {
  if (node.data) return Element{node.data->at(position)};
  if (node.op == Op::splat) return Element{node.value};
  if (is_scalar_op(node.op)) {
    std::vector<Element> operands;
    for (const NodeId operand : node.operands) operands.push_back(known_[operand]->elements[position]);
    return apply_to_elements(node.op, graph_[node.operands.back()].dtype, node.dtype, operands);
  }
  std::vector<Expr> here = split_index(position, node.shape);
  std::vector<Expr> index = substitute_all(node.index, here);
  switch (node.op) {
    case Op::iota: return integer_element(index[0], node.dtype);
    case Op::view:
      for (const Expr& guard : substitute_all(node.guards, here)) {
        if (!guard.is_constant()) return std::nullopt;
        if (guard.constant_term() < 0) return Element{node.value};
      }
      return read(node.operands[0], index);
    case Op::gather:
      for (size_t i = 0; i < node.axes.size(); ++i) {
        const Expr& size = graph_[node.operands[0]].shape[node.axes[i]];
        index[node.axes[i]] = wrap_negative(known_[node.operands[i + 1]]->elements[position].integer(), size);
      }
      return read(node.operands[0], index);
    case Op::concat:
      for (const NodeId part : node.operands) {
        Expr& along = here[node.axes[0]];
        const Expr& size = graph_[part].shape[node.axes[0]];
        if (along.constant_term() < size.constant_term()) return read(part, here);
        along = along - size;
      }
      return std::nullopt;
    case Op::reduce: return reduce(node, std::move(here));
    default: return std::nullopt;
  }
}

std::optional<Element> KnownValues::read(NodeId source, std::span<const Expr> index) const {
  int64_t position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const int64_t size = graph_[source].shape[axis].constant_term();
    const int64_t along = index[axis].as_constant().value_or(-1);
    if (along < 0 || along >= size) return std::nullopt;
    position = position * size + along;
  }
  return known_[source]->elements[position];
}

std::optional<Element> KnownValues::reduce(const Node& node, std::vector<Expr> index) const {
  Shape reduced;
  for (const int axis : node.axes) {
    reduced.push_back(graph_[node.operands[0]].shape[axis]);
    index.insert(index.begin() + axis, 0);
  }
  std::optional<Element> total = Element{identity_of(node.combine, node.dtype)};
  const int64_t count = product(reduced).constant_term();
  for (int64_t step = 0; total && step < count; ++step) {
    const std::vector<Expr> inner = split_index(step, reduced);
    for (size_t i = 0; i < inner.size(); ++i) index[node.axes[i]] = inner[i];
    const Element operands[] = {*total, read(node.operands[0], index).value()};
    total = step == 0 ? operands[1] : apply_to_elements(node.combine, node.dtype, node.dtype, operands);
  }
  return total;
}

}  // namespace preheat::importer
