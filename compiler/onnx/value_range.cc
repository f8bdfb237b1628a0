#include "onnx/value_range.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace preheat::importer {
namespace {

constexpr ValueRange kAnything{-INFINITY, INFINITY};
// Values further than this from the one in question have no bounds.
constexpr int kMostDepth = 128;
// An interval forgets that two values follow the same dim, so n * (800 / n) would be bounded by 800 times the ratio of
// n's ends. The dims' ranges are therefore cut into about this many cells in all, and each is bounded by itself.
constexpr double kMostCells = 1024;

ValueRange either(ValueRange a, ValueRange b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

ValueRange operator-(ValueRange a) { return {-a.high, -a.low}; }

ValueRange operator+(ValueRange a, ValueRange b) { return {a.low + b.low, a.high + b.high}; }

ValueRange operator*(ValueRange a, ValueRange b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

ValueRange magnitude(ValueRange a) { return {std::max({a.low, -a.high, 0.0}), std::max(-a.low, a.high)}; }

ValueRange quotient(ValueRange a, ValueRange b, DType dtype) {
  if (b.low > 0 || b.high < 0) return a * ValueRange{1 / b.high, 1 / b.low};
  return is_float(dtype) ? kAnything : a * ValueRange{b.low < 0 ? -1.0 : 0.0, 1};
}

// A result in real numbers, after it is rounded to `dtype`.
ValueRange rounded(ValueRange a, DType dtype) {
  if (std::isnan(a.low) || std::isnan(a.high)) a = kAnything;
  const double error = is_half(dtype) ? 0x1p-7 : dtype == DType::f32 ? 0x1p-21 : 0x1p-50;
  if (std::isfinite(a.low)) a.low -= std::fabs(a.low) * error;
  if (std::isfinite(a.high)) a.high += std::fabs(a.high) * error;
  if (is_float(dtype)) return a;
  a = {std::trunc(a.low), std::trunc(a.high)};
  const auto lowest = static_cast<double>(Scalar::lowest(dtype).integer());
  const auto highest = static_cast<double>(Scalar::highest(dtype == DType::u64 ? DType::i64 : dtype).integer());
  return a.low < lowest || a.high > highest ? kAnything : a;
}

ValueRange exactly(Scalar value, DType dtype) {
  const double x = is_float(dtype) ? value.real() : static_cast<double>(value.integer());
  return std::isnan(x) || (dtype == DType::u64 && x < 0) ? kAnything : ValueRange{x, x};
}

using DimRanges = std::map<int, Interval>;  // ranges of dims, by number

class Bounder {
 public:
  Bounder(const Graph& graph, KnownValues& known, DimRanges& cell) : graph_(graph), known_(known), cell_(cell) {}

  ValueRange of(NodeId id) {
    if (const auto found = ranges_.find(id); found != ranges_.end()) return found->second;
    if (depth_ == kMostDepth) return kAnything;
    ++depth_;
    const ValueRange range = graph_[id].dtype == DType::boolean ? ValueRange{0, 1} : work_out(id);
    --depth_;
    return ranges_[id] = range;
  }

 private:
  // Adds the dims that the cell lacks to it.
  ValueRange of(const Expr& e) {
    const Interval whole = bounds(e);
    const Interval part = bounds(rewrite(e, [&](const Atom& symbol) -> std::optional<Expr> {
      if (symbol.kind != Atom::Kind::dim) return std::nullopt;
      return Expr::dim(symbol.id, cell_.try_emplace(symbol.id, symbol.range).first->second);
    }));
    return {static_cast<double>(std::max(whole.low, part.low)), static_cast<double>(std::min(whole.high, part.high))};
  }

  ValueRange of_stored(NodeId id) {
    const Known* known = known_.find(id);
    if (known == nullptr) return kAnything;
    ValueRange range{INFINITY, -INFINITY};
    for (const Element& element : known->elements) range = either(range, exactly(*element.constant, graph_[id].dtype));
    return range;
  }

  ValueRange of_totals(const Node& node) {
    const ValueRange each = of(node.operands[0]);
    if (node.combine == Op::mul) return kAnything;
    Expr terms = 1;
    for (const int axis : node.axes) terms *= graph_[node.operands[0]].shape[axis];
    ValueRange count = of(terms);
    if (node.combine != Op::add) return each;  // of no elements it is an infinity, which is no size
    if (node.op == Op::scan) count.low = 1;
    return rounded(each * count, node.dtype);
  }

  ValueRange work_out(NodeId id) {
    const Node& node = graph_[id];
    const auto operand = [&](int i) { return of(node.operands[i]); };
    const auto rising = [&](double (*function)(double), ValueRange a) {
      return ValueRange{function(a.low), function(a.high)};
    };
    switch (node.op) {
      case Op::weight:
      case Op::table: return of_stored(id);
      case Op::splat: return exactly(node.value, node.dtype);
      case Op::iota: return of(node.index[0]);
      case Op::view: return node.guards.empty() ? operand(0) : either(operand(0), exactly(node.value, node.dtype));
      case Op::gather: return operand(0);
      case Op::concat: {
        ValueRange range = operand(0);
        for (const NodeId part : node.operands) range = either(range, of(part));
        return range;
      }
      case Op::reduce:
      case Op::scan: return of_totals(node);
      case Op::sort: return {0, of(node.shape[node.axes[0]]).high};
      case Op::scatter: return node.combine == Op::select ? either(operand(0), operand(2)) : kAnything;
      case Op::select: return either(operand(1), operand(2));
      case Op::min: return {std::min(operand(0).low, operand(1).low), std::min(operand(0).high, operand(1).high)};
      case Op::max: return {std::max(operand(0).low, operand(1).low), std::max(operand(0).high, operand(1).high)};
      case Op::floor: return rising(std::floor, operand(0));
      case Op::ceil: return rising(std::ceil, operand(0));
      case Op::round: return rising(std::nearbyint, operand(0));
      case Op::tanh:
      case Op::erf:
      case Op::sin:
      case Op::cos: return {-1, 1};
      case Op::cast: return rounded(operand(0), node.dtype);
      case Op::neg: return rounded(-operand(0), node.dtype);
      case Op::abs: return rounded(magnitude(operand(0)), node.dtype);
      case Op::add: return rounded(operand(0) + operand(1), node.dtype);
      case Op::sub: return rounded(operand(0) + -operand(1), node.dtype);
      case Op::mul: return rounded(operand(0) * operand(1), node.dtype);
      case Op::div: return rounded(quotient(operand(0), operand(1), node.dtype), node.dtype);
      case Op::rem: return magnitude(operand(1)) * ValueRange{operand(0).low < 0 ? -1.0 : 0.0, 1};
      case Op::exp: return rounded(rising(std::exp, operand(0)), node.dtype);
      case Op::log: return rounded(rising(std::log, operand(0)), node.dtype);
      case Op::sqrt: return rounded(rising(std::sqrt, magnitude(operand(0))), node.dtype);
      case Op::pow: {
        const ValueRange power = rising(std::log, operand(0)) * operand(1);
        return operand(0).low < 0 ? kAnything : rounded(rising(std::exp, rounded(power, DType::f32)), node.dtype);
      }
      default: return kAnything;
    }
  }

  const Graph& graph_;
  KnownValues& known_;
  DimRanges& cell_;
  std::map<NodeId, ValueRange> ranges_;
  int depth_ = 0;
};

// Cuts each cell along one dim, into pieces whose ends are in about the same ratio.
std::vector<DimRanges> cut(const std::vector<DimRanges>& cells, int dim, Interval whole, int pieces) {
  const double ratio = std::pow(static_cast<double>(whole.high + 1) / static_cast<double>(whole.low + 1), 1.0 / pieces);
  std::vector<DimRanges> result;
  for (int64_t low = whole.low; low <= whole.high;) {
    const int64_t high = std::clamp(static_cast<int64_t>(static_cast<double>(low + 1) * ratio), low, whole.high);
    for (const DimRanges& cell : cells) result.emplace_back(cell)[dim] = {low, high};
    low = high + 1;
  }
  return result;
}

}  // namespace

ValueRange range_of(Tensor x, KnownValues& known) {
  const Graph& graph = x.builder().graph();
  DimRanges whole;
  const ValueRange loose = Bounder(graph, known, whole).of(x.id());
  if (whole.empty()) return loose;
  const int pieces = static_cast<int>(std::pow(kMostCells, 1.0 / static_cast<double>(whole.size())) + 0.01);
  std::vector<DimRanges> cells = {whole};
  for (const auto& [dim, range] : whole) cells = cut(cells, dim, range, pieces);
  ValueRange range{INFINITY, -INFINITY};
  for (DimRanges& cell : cells) range = either(range, Bounder(graph, known, cell).of(x.id()));
  return range;
}

}  // namespace preheat::importer
