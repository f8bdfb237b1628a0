// What can be proved about an Expr's value.
#include <algorithm>
#include <limits>

#include "base/expr.h"

namespace preheat {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr int64_t kSmallest = std::numeric_limits<int64_t>::min();
// Each step of a proof removes one atom; proofs about real shapes take a handful.
constexpr int kProofSteps = 64;
constexpr int kSamples = 6;

int64_t saturate(__int128_t value) { return static_cast<int64_t>(std::clamp<__int128_t>(value, kSmallest, kLargest)); }

Interval operator+(Interval x, Interval y) {
  return {x.low == kSmallest || y.low == kSmallest ? kSmallest : saturate(__int128_t{x.low} + y.low),
          x.high == kLargest || y.high == kLargest ? kLargest : saturate(__int128_t{x.high} + y.high)};
}

Interval operator*(Interval x, Interval y) {
  const auto [low, high] = std::minmax(
      {__int128_t{x.low} * y.low, __int128_t{x.low} * y.high, __int128_t{x.high} * y.low, __int128_t{x.high} * y.high});
  return {saturate(low), saturate(high)};
}

Interval term_bounds(const Expr& e) {
  Interval sum{e.constant_term(), e.constant_term()};
  for (const Term& term : e.terms()) {
    Interval value{term.coefficient, term.coefficient};
    for (const AtomPtr& atom : term.factors) value = value * atom->range;
    sum = sum + value;
  }
  return sum;
}

// e = rest + slope*atom. The slope has the atom again where e is not linear in it.
struct Linear {
  Expr rest;
  Expr slope;
};

Linear split(const Expr& e, const AtomPtr& atom) {
  std::vector<Term> rest;
  std::vector<Term> slope;
  for (Term term : e.terms()) {
    const auto found = std::ranges::find_if(
        term.factors, [&](const AtomPtr& other) { return std::is_eq(compare_atoms(other, atom)); });
    const bool has_atom = found != term.factors.end();
    if (has_atom) term.factors.erase(found);
    (has_atom ? slope : rest).push_back(std::move(term));
  }
  return {Expr::from_terms(std::move(rest), e.constant_term()), Expr::from_terms(std::move(slope))};
}

// Tries to prove e >= 0 by putting each atom at its worst value, which may be symbolic: a variable at extent - 1.
class Prover {
 public:
  bool nonnegative(const Expr& e) {
    const Interval range = term_bounds(e);
    if (range.low >= 0) return true;
    if (range.high < 0 || --steps_ < 0 || range.low < -kLimit || range.high > kLimit) return false;

    if (const auto remainder = find_remainder(e)) {
      const Interval scale = term_bounds(remainder->scale);
      if (scale.low >= 0 && nonnegative(remainder->rest)) return true;
      if (scale.high <= 0 && nonnegative(remainder->rest + remainder->scale * (remainder->quotient->b - 1)))
        return true;
    }
    const AtomPtr atom = outermost_atom(e);
    const auto [rest, slope] = split(e, atom);
    const bool rising = nonnegative(slope);
    if (!rising && !nonnegative(-slope)) return false;
    const auto holds_at = [&](const Expr& value) { return nonnegative(rest + slope * value); };

    switch (atom->kind) {
      case Atom::Kind::dim: break;
      case Atom::Kind::var: return holds_at(rising ? 0 : atom->a - 1);
      case Atom::Kind::min:
        if (rising ? holds_at(atom->a) && holds_at(atom->b) : holds_at(atom->a) || holds_at(atom->b)) return true;
        break;
      case Atom::Kind::floor_div: {
        // From a - b + 1 <= b*(a/b) <= a. As e is an integer, b*e > -b is enough.
        const Expr& b = atom->b;
        const bool small = term_bounds(b).low > 0 && term_bounds(b).high <= kLimit / std::max(-range.low, range.high);
        if (small && nonnegative(rest * b + slope * (rising ? atom->a - b + 1 : atom->a) + b - 1)) return true;
        break;
      }
    }
    return holds_at(rising ? atom->range.low : atom->range.high);
  }

 private:
  // Larger values are left unproved, so that no step overflows.
  static constexpr int64_t kLimit = int64_t{1} << 56;

  // Divisions and minima first, then variables, then dims: each is bounded in terms of the later ones.
  static AtomPtr outermost_atom(const Expr& e) {
    AtomPtr best;
    for (const Term& term : e.terms()) {
      if (!best || term.factors.back()->kind > best->kind) best = term.factors.back();
    }
    return best;
  }

  int steps_ = kProofSteps;
};

// One choice of values for the dims and variables: the least for number 0, the greatest for 1, then scattered ones.
class Sample {
 public:
  explicit Sample(uint64_t number) : number_(number) {}

  // Nothing where a loop is empty or a divisor is 0, of which proofs say nothing, or on overflow.
  std::optional<int64_t> value_of(const Expr& e) const {
    int64_t sum = e.constant_term();
    for (const Term& term : e.terms()) {
      int64_t value = term.coefficient;
      for (const AtomPtr& atom : term.factors) {
        const std::optional<int64_t> factor = value_of(*atom);
        if (!factor || __builtin_mul_overflow(value, *factor, &value)) return std::nullopt;
      }
      if (__builtin_add_overflow(sum, value, &sum)) return std::nullopt;
    }
    return sum;
  }

 private:
  std::optional<int64_t> value_of(const Atom& atom) const {
    if (atom.kind == Atom::Kind::dim) return pick(atom, atom.range);
    const std::optional<int64_t> a = value_of(atom.a);
    const std::optional<int64_t> b = value_of(atom.b);
    if (!a || !b) return std::nullopt;
    if (atom.kind == Atom::Kind::min) return std::min(*a, *b);
    if (atom.kind == Atom::Kind::var) return *a > 0 ? std::optional(pick(atom, {0, *a - 1})) : std::nullopt;
    return *b > 0 ? std::optional(*a / *b - static_cast<int64_t>(*a % *b < 0)) : std::nullopt;
  }

  int64_t pick(const Atom& symbol, Interval range) const {
    if (number_ < 2) return number_ == 0 ? range.low : range.high;
    const uint64_t fraction = number_ * (symbol.id + number_) * 0x9E3779B97F4A7C15;  // of 2^64
    return saturate(range.low + ((__int128_t{range.high} - range.low) * (fraction >> 32) >> 32));
  }

  uint64_t number_;
};

}  // namespace

Interval bounds(const Expr& e) {
  Interval range = term_bounds(e);
  if (const auto remainder = find_remainder(e); remainder && bounds(remainder->quotient->b).low > 0) {
    const Interval left_over{0, bounds(remainder->quotient->b).high - 1};
    const Interval tighter = bounds(remainder->rest) + term_bounds(remainder->scale) * left_over;
    range = {std::max(range.low, tighter.low), std::min(range.high, tighter.high)};
  }
  return range;
}

bool is_nonnegative(const Expr& e) {
  if (term_bounds(e).low >= 0) return true;
  // A proof of something false spends all its steps, and most such claims are false nearly everywhere.
  for (int number = 0; number < kSamples; ++number) {
    if (Sample(number).value_of(e).value_or(0) < 0) return false;
  }
  return Prover().nonnegative(e);
}

Answer is_at_most(const Expr& a, const Expr& b) {
  const Interval x = term_bounds(a);
  const Interval y = term_bounds(b);
  if (x.high <= y.low) return Answer::yes;
  if (x.low > y.high) return Answer::no;
  const Expr slack = b - a;
  if (is_nonnegative(slack)) return Answer::yes;
  return is_nonnegative(-slack - 1) ? Answer::no : Answer::unknown;
}

Answer is_equal(const Expr& a, const Expr& b) {
  if (a == b) return Answer::yes;
  const Answer below = is_at_most(a, b);
  const Answer above = is_at_most(b, a);
  if (below == Answer::no || above == Answer::no) return Answer::no;
  return below == Answer::yes && above == Answer::yes ? Answer::yes : Answer::unknown;
}

}  // namespace preheat
