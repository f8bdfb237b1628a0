#include "serialize/exprs.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace preheat {
namespace {

using Wide = __int128_t;

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr int64_t kSmallest = std::numeric_limits<int64_t>::min();

Wide apply(pb::Expr::Op op, int64_t a, int64_t b) {
  switch (op) {
    case pb::Expr::ADD: return Wide{a} + b;
    case pb::Expr::MUL: return Wide{a} * b;
    case pb::Expr::FLOOR_DIV: return b <= 0 ? 0 : a / b - (a % b < 0 ? 1 : 0);
    case pb::Expr::MIN: return std::min(a, b);
    default: fail_internal("an expression has an unknown operation");
  }
}

int64_t saturate(Wide value) { return static_cast<int64_t>(std::clamp<Wide>(value, kSmallest, kLargest)); }

// Each operation is monotonic in either operand while the other is held, so its extremes are at corners.
Interval over_corners(pb::Expr::Op op, Interval a, Interval b) {
  const auto [low, high] = std::minmax(
      {apply(op, a.low, b.low), apply(op, a.low, b.high), apply(op, a.high, b.low), apply(op, a.high, b.high)});
  return {saturate(low), saturate(high)};
}

Interval bound(pb::Expr::Op op, Interval a, Interval b) {
  if (op != pb::Expr::FLOOR_DIV || b.low > 0 || b.high <= 0) return over_corners(op, a, b);
  const Interval by_positive = over_corners(op, a, {1, b.high});
  return {std::min<int64_t>(by_positive.low, 0), std::max<int64_t>(by_positive.high, 0)};
}

class Printer {
 public:
  enum Precedence { sum, product, atom };

  explicit Printer(const pb::Program& program) : program_(program) {}

  std::string print(int64_t index, Precedence context) {
    if (--nodes_left_ < 0) return "...";
    const pb::Expr& e = program_.exprs(static_cast<int>(index));
    if (e.op() == pb::Expr::CONSTANT) return std::to_string(e.a());
    if (e.op() == pb::Expr::DIM) return program_.dims(static_cast<int>(e.a())).name();
    const Precedence own = e.op() == pb::Expr::MIN ? atom : e.op() == pb::Expr::MUL ? product : sum;
    const std::string text = operation(e);
    return own < context ? "(" + text + ")" : text;
  }

 private:
  std::string operation(const pb::Expr& e) {
    const Precedence inner = e.op() == pb::Expr::FLOOR_DIV ? atom : e.op() == pb::Expr::MUL ? product : sum;
    const std::string a = print(e.a(), inner);
    const std::string b = print(e.b(), inner);
    if (e.op() == pb::Expr::MIN) return fmt::format("min({}, {})", a, b);
    if (e.op() == pb::Expr::FLOOR_DIV) return fmt::format("{}/{}", a, b);
    if (e.op() == pb::Expr::MUL) return a == "-1" ? "-" + b : b == "-1" ? "-" + a : a + "*" + b;
    return b.starts_with('-') ? a + " - " + b.substr(1) : a + " + " + b;
  }

  const pb::Program& program_;
  int nodes_left_ = 100;  // shared operands can make the full text exponentially long
};

}  // namespace

void evaluate_exprs(const pb::Program& program, std::span<const int64_t> dims, std::span<int64_t> values) {
  size_t next = 0;
  for (const pb::Expr& e : program.exprs()) {
    const Wide value = e.op() == pb::Expr::CONSTANT ? e.a()
                       : e.op() == pb::Expr::DIM    ? dims[e.a()]
                                                    : apply(e.op(), values[e.a()], values[e.b()]);
    if (value != saturate(value)) {
      fail(ErrorKind::invalid, "the size {} does not fit in 64 bits; use smaller inputs",
           printable(expr_text(program, next)));
    }
    values[next++] = static_cast<int64_t>(value);
  }
}

std::vector<Interval> bound_exprs(const pb::Program& program) {
  std::vector<Interval> ranges;
  ranges.reserve(program.exprs_size());
  for (const pb::Expr& e : program.exprs()) {
    if (e.op() == pb::Expr::CONSTANT) {
      ranges.push_back({e.a(), e.a()});
    } else if (e.op() == pb::Expr::DIM) {
      const pb::Dim& dim = program.dims(static_cast<int>(e.a()));
      ranges.push_back({dim.min(), dim.max()});
    } else {
      ranges.push_back(bound(e.op(), ranges[e.a()], ranges[e.b()]));
    }
  }
  return ranges;
}

std::vector<int> stages_of_exprs(const pb::Program& program) {
  const int given_dims = program.dims_size() - program.plan().steps_size();
  std::vector<int> stages;
  stages.reserve(program.exprs_size());
  for (const pb::Expr& e : program.exprs()) {
    if (e.op() == pb::Expr::CONSTANT || e.op() == pb::Expr::DIM) {
      stages.push_back(e.op() == pb::Expr::DIM ? std::max(static_cast<int>(e.a()) + 1 - given_dims, 0) : 0);
    } else {
      stages.push_back(std::max(stages[e.a()], stages[e.b()]));
    }
  }
  return stages;
}

std::string expr_text(const pb::Program& program, uint32_t index) {
  return Printer(program).print(index, Printer::sum);
}

}  // namespace preheat
