// Expr's canonical form and arithmetic.
#include "base/expr.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/limits.h"

namespace preheat {
namespace {

[[noreturn]] void fail_overflow() {
  fail(ErrorKind::invalid, "a size or index overflows 64 bits; check the model's shapes and the ranges of its dims");
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail_overflow();
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail_overflow();
  return result;
}

void limit_atoms(int64_t atoms) {
  if (atoms <= kMostExprAtoms) return;
  fail(ErrorKind::invalid,
       "a size or index needs a formula of {} terms in the dims, and the limit is {}; give some dims one size, as "
       "--dim NAME=SIZE",
       atoms, kMostExprAtoms);
}

int64_t round_down_div(int64_t a, int64_t divisor) {
  return divisor <= 0 ? 0 : a / divisor - static_cast<int64_t>(a % divisor < 0);
}

bool atom_less(const AtomPtr& x, const AtomPtr& y) { return std::is_lt(compare_atoms(x, y)); }

std::strong_ordering compare_factors(const Term& x, const Term& y) {
  return std::lexicographical_compare_three_way(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                                                compare_atoms);
}

// The terms of `e` with its constant as one more, which has no factors.
std::vector<Term> all_terms(const Expr& e) {
  std::vector<Term> terms;
  terms.reserve(e.terms().size() + 1);
  terms.assign(e.terms().begin(), e.terms().end());
  if (e.constant_term() != 0) terms.push_back({.coefficient = e.constant_term()});
  return terms;
}

std::optional<Term> divide_exactly(const Term& term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(term.factors, divisor.factors, atom_less)) return std::nullopt;
  Term quotient{.coefficient = term.coefficient / divisor.coefficient};
  std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(quotient.factors), atom_less);
  return quotient;
}

struct Division {
  Expr quotient;
  Expr rest;
};

// a = quotient*divisor + rest, with as much in the quotient as divides term by term.
Division take_multiples(const Expr& a, const Expr& divisor) {
  const std::vector<Term> divisor_terms = all_terms(divisor);
  const Term& leading = *std::ranges::max_element(divisor_terms, {}, [](const Term& t) { return t.factors.size(); });
  std::vector<Term> multiples;
  for (const Term& term : all_terms(a)) {
    if (auto quotient = divide_exactly(term, leading)) multiples.push_back(std::move(*quotient));
  }
  Expr quotient = Expr::from_terms(std::move(multiples));
  Expr rest = a - quotient * divisor;
  if (rest.terms().size() > a.terms().size()) return {0, a};
  if (const auto constant = divisor.as_constant()) {
    const int64_t whole = round_down_div(rest.constant_term(), *constant);
    return {quotient + whole, rest - Expr(whole) * divisor};
  }
  return {quotient, rest};
}

bool is_below(const Expr& a, const Expr& divisor) { return is_nonnegative(divisor - a - 1) && is_nonnegative(a); }

// Factors f, largest first, that the divisor shares with a term of `a`.
std::vector<Term> shared_factors(const Expr& a, const Term& divisor) {
  std::vector<Term> shared;
  for (const Term& term : a.terms()) {
    Term factor{.coefficient = std::gcd(term.coefficient, divisor.coefficient)};
    std::ranges::set_intersection(term.factors, divisor.factors, std::back_inserter(factor.factors), atom_less);
    const bool whole = factor.coefficient == divisor.coefficient && factor.factors.size() == divisor.factors.size();
    if (!whole && (factor.coefficient > 1 || !factor.factors.empty())) shared.push_back(std::move(factor));
  }
  std::ranges::stable_sort(shared, std::greater<>(),
                           [](const Term& t) { return std::pair(t.factors.size(), t.coefficient); });
  return shared;
}

Interval quotient_range(const Expr& a, const Expr& divisor) {
  const Interval top = bounds(a);
  const Interval bottom = bounds(divisor);
  const int64_t least = std::max<int64_t>(bottom.low, 1);
  const int64_t most = std::max<int64_t>(bottom.high, 1);
  Interval range{round_down_div(top.low, top.low < 0 ? least : most),
                 round_down_div(top.high, top.high < 0 ? most : least)};
  if (bottom.low < 1) range = {std::min<int64_t>(range.low, 0), std::max<int64_t>(range.high, 0)};
  return range;
}

// Divides what take_multiples() left.
Expr divide_rest(const Expr& a, const Expr& divisor) {
  if (a == 0 || is_below(a, divisor)) return 0;
  const Interval range = quotient_range(a, divisor);
  if (range.low == range.high) return range.low;

  // (x/p + y)/q = (x + y*p)/(p*q), which keeps divisions from nesting.
  for (const Term& term : a.terms()) {
    const Atom& inner = *term.factors[0];
    if (term.coefficient == 1 && term.factors.size() == 1 && inner.kind == Atom::Kind::floor_div &&
        bounds(inner.b).low > 0) {
      return floor_div(inner.a + (a - Expr::from_terms({term})) * inner.b, inner.b * divisor);
    }
  }

  // (f*x + y)/(f*q) = (x + y/f)/q, which is simpler where y/f vanishes or cancels against x.
  if (const std::vector<Term> single = all_terms(divisor); single.size() == 1) {
    for (const Term& shared : shared_factors(a, single[0])) {
      const Expr factor = Expr::from_terms({shared});
      if (bounds(factor).low < 0) continue;  // as in -4*(-n/4), where only the product is positive
      const auto [multiples, rest] = take_multiples(a, factor);
      const Expr reduced = multiples + floor_div(rest, factor);
      if (is_below(rest, factor) || reduced.terms().size() < multiples.terms().size()) {
        return floor_div(reduced, Expr::from_terms({*divide_exactly(single[0], shared)}));
      }
    }
  }
  return Expr::from_atom({.kind = Atom::Kind::floor_div, .a = a, .b = divisor, .range = range});
}

int64_t evaluate_atom(const Atom& atom, std::span<const int64_t> dims, std::span<const int64_t> vars) {
  switch (atom.kind) {
    case Atom::Kind::dim:
    case Atom::Kind::var: {
      const auto values = atom.kind == Atom::Kind::dim ? dims : vars;
      if (atom.id >= std::ssize(values)) fail_internal("an expression was evaluated without one of its symbols");
      return values[atom.id];
    }
    case Atom::Kind::floor_div: return round_down_div(evaluate(atom.a, dims, vars), evaluate(atom.b, dims, vars));
    case Atom::Kind::min: return std::min(evaluate(atom.a, dims, vars), evaluate(atom.b, dims, vars));
  }
  return 0;
}

bool is_symbol(const Atom& atom) { return atom.kind == Atom::Kind::dim || atom.kind == Atom::Kind::var; }

template <typename Predicate>
bool any_symbol(const Expr& e, Predicate matches) {
  for (const Term& term : e.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (is_symbol(*atom) ? matches(*atom) : any_symbol(atom->a, matches) || any_symbol(atom->b, matches)) return true;
    }
  }
  return false;
}

// A quick test by coefficients alone: beside a term -s*d*(x/d), `e` must have a term of s*x.
bool could_be_remainder(const Expr& e, const Term& term, const Atom& quotient) {
  const std::optional<int64_t> divisor = quotient.b.as_constant();
  if (!divisor) return true;
  if (term.coefficient % *divisor != 0) return false;
  const __int128_t scale = -term.coefficient / *divisor;
  const auto has_scaled = [&](int64_t coefficient) {
    return std::ranges::any_of(e.terms(), [&](const Term& other) { return other.coefficient == scale * coefficient; });
  };
  return std::ranges::any_of(quotient.a.terms(), has_scaled, &Term::coefficient) ||
         has_scaled(quotient.a.constant_term());
}

// An index repeats its divisions, once for each remainder, so each is rewritten once and remembered.
class Rewriter {
 public:
  explicit Rewriter(const std::function<std::optional<Expr>(const Atom&)>& replacement) : replacement_(replacement) {}

  Expr apply(const Expr& e) {
    if (e.is_constant()) return e;
    std::vector<Term> sum;
    int64_t constant = e.constant_term();
    for (const Term& term : e.terms()) {
      Expr value = term.coefficient;
      for (const AtomPtr& atom : term.factors) value *= apply(atom);
      if (e.terms().size() == 1) return value + constant;
      sum.insert(sum.end(), value.terms().begin(), value.terms().end());
      constant = checked_add(constant, value.constant_term());
    }
    return Expr::from_terms(std::move(sum), constant);
  }

 private:
  Expr apply(const AtomPtr& atom) {
    if (is_symbol(*atom)) {
      const std::optional<Expr> replaced = replacement_(*atom);
      return replaced ? *replaced : Expr::from_terms({{.factors = {atom}}});
    }
    if (const auto found = done_.find(atom); found != done_.end()) return found->second;
    const Expr a = apply(atom->a);
    const Expr b = apply(atom->b);
    return done_[atom] = atom->kind == Atom::Kind::min ? min(a, b) : floor_div(a, b);
  }

  const std::function<std::optional<Expr>(const Atom&)>& replacement_;
  std::map<AtomPtr, Expr, decltype(&atom_less)> done_{atom_less};
};

}  // namespace

void Factors::push_back(AtomPtr atom) {
  if (empty()) {
    only_ = std::move(atom);
    return;
  }
  if (only_) others_.push_back(std::exchange(only_, nullptr));
  others_.push_back(std::move(atom));
}

void Factors::erase(const AtomPtr* position) {
  if (only_) return only_.reset();
  others_.erase(others_.begin() + (position - begin()));
}

std::strong_ordering compare_atoms(const AtomPtr& x, const AtomPtr& y) {
  if (x == y) return std::strong_ordering::equal;
  if (auto order = x->kind <=> y->kind; std::is_neq(order)) return order;
  if (auto order = x->id <=> y->id; std::is_neq(order)) return order;
  if (auto order = x->a <=> y->a; std::is_neq(order)) return order;
  return x->b <=> y->b;
}

Expr Expr::dim(int id, Interval range) {
  return range.low == range.high ? range.low : from_atom({.kind = Atom::Kind::dim, .id = id, .range = range});
}

Expr Expr::var(int id, const Expr& extent) {
  if (extent == 1) return 0;
  const Interval range{0, std::max<int64_t>(bounds(extent).high, 1) - 1};
  return from_atom({.kind = Atom::Kind::var, .id = id, .a = extent, .range = range});
}

Expr Expr::from_atom(Atom atom) {
  atom.complexity = is_symbol(atom) ? 1 : 1 + complexity(atom.a) + complexity(atom.b);
  return from_terms({{.factors = {std::make_shared<const Atom>(std::move(atom))}}});
}

Expr Expr::from_terms(std::vector<Term> terms, int64_t constant) {
  std::ranges::sort(terms, [](const Term& x, const Term& y) { return std::is_lt(compare_factors(x, y)); });
  Term* first_alike = nullptr;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, std::exchange(term.coefficient, 0));
    } else if (first_alike != nullptr && std::is_eq(compare_factors(*first_alike, term))) {
      first_alike->coefficient = checked_add(first_alike->coefficient, std::exchange(term.coefficient, 0));
    } else {
      first_alike = &term;
    }
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  return from_canonical(std::move(terms), constant);
}

Expr Expr::from_canonical(std::vector<Term> terms, int64_t constant) {
  // It has no negation, which std::gcd and division by -1 need.
  if (std::ranges::count(terms, INT64_MIN, &Term::coefficient) > 0) fail_overflow();
  Expr result(constant);
  if (!terms.empty()) result.terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
  limit_atoms(complexity(result));
  return result;
}

// a + scale*b, by merging the two lists of terms.
Expr Expr::add_multiple(const Expr& a, int64_t scale, const Expr& b) {
  const int64_t constant = checked_add(a.constant_, checked_multiply(scale, b.constant_));
  if (b.is_constant() || (a.is_constant() && scale == 1)) {
    Expr sum = b.is_constant() ? a : b;
    sum.constant_ = constant;
    return sum;
  }
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  auto x = a.terms().begin();
  for (const Term& y : b.terms()) {
    int64_t coefficient = checked_multiply(scale, y.coefficient);
    for (; x != a.terms().end(); ++x) {
      const auto order = compare_factors(*x, y);
      if (std::is_eq(order)) coefficient = checked_add(coefficient, x++->coefficient);
      if (std::is_gteq(order)) break;
      terms.push_back(*x);
    }
    if (coefficient != 0) terms.push_back({coefficient, y.factors});
  }
  terms.insert(terms.end(), x, a.terms().end());
  return from_canonical(std::move(terms), constant);
}

std::span<const Term> Expr::terms() const { return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>(); }

const Atom* Expr::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

Expr operator+(const Expr& a, const Expr& b) { return Expr::add_multiple(a, 1, b); }

Expr operator-(const Expr& a, const Expr& b) { return Expr::add_multiple(a, -1, b); }

Expr operator*(const Expr& a, const Expr& b) {
  if (a.is_constant()) return Expr::add_multiple(0, a.constant_, b);
  if (b.is_constant()) return Expr::add_multiple(0, b.constant_, a);
  limit_atoms(std::ssize(a.terms()) * std::ssize(b.terms()));
  std::vector<Term> terms;
  const std::vector<Term> right = all_terms(b);
  for (const Term& x : all_terms(a)) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(Term{.coefficient = checked_multiply(x.coefficient, y.coefficient)});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), atom_less);
    }
  }
  return Expr::from_terms(std::move(terms));
}

std::strong_ordering operator<=>(const Expr& a, const Expr& b) {
  if (auto order = a.constant_ <=> b.constant_; std::is_neq(order) || a.terms_ == b.terms_) return order;
  return std::lexicographical_compare_three_way(a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
                                                [](const Term& x, const Term& y) {
                                                  const auto order = x.coefficient <=> y.coefficient;
                                                  return std::is_neq(order) ? order : compare_factors(x, y);
                                                });
}

Expr floor_div(const Expr& a, const Expr& divisor) {
  if (bounds(divisor).high < 0) fail_internal("division of an index by a negative number");
  if (divisor == 0) return 0;
  if (divisor == 1) return a;
  if (a.is_constant() && divisor.is_constant()) return round_down_div(a.constant_term(), divisor.constant_term());
  const auto [quotient, rest] = take_multiples(a, divisor);
  return quotient + divide_rest(rest, divisor);
}

Expr ceil_div(const Expr& a, const Expr& divisor) { return floor_div(a + divisor - 1, divisor); }

Expr mod(const Expr& a, const Expr& divisor) { return a - floor_div(a, divisor) * divisor; }

Expr min(const Expr& a, const Expr& b) {
  if (is_at_most(a, b) == Answer::yes) return a;
  if (is_at_most(b, a) == Answer::yes) return b;
  const Interval x = bounds(a);
  const Interval y = bounds(b);
  return Expr::from_atom({.kind = Atom::Kind::min,
                          .a = a < b ? a : b,
                          .b = a < b ? b : a,
                          .range = {std::min(x.low, y.low), std::min(x.high, y.high)}});
}

Expr max(const Expr& a, const Expr& b) {
  if (is_at_most(a, b) == Answer::yes) return b;
  if (is_at_most(b, a) == Answer::yes) return a;
  return -min(-a, -b);
}

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result *= factor;
  return result;
}

Expr rewrite(const Expr& e, const std::function<std::optional<Expr>(const Atom&)>& replacement) {
  return Rewriter(replacement).apply(e);
}

Expr substitute(const Expr& e, std::span<const Expr> values) {
  return rewrite(e, [&](const Atom& symbol) {
    return symbol.kind == Atom::Kind::var && symbol.id < std::ssize(values) ? std::optional(values[symbol.id])
                                                                            : std::nullopt;
  });
}

int64_t evaluate(const Expr& e, std::span<const int64_t> dims, std::span<const int64_t> vars) {
  int64_t sum = e.constant_term();
  for (const Term& term : e.terms()) {
    int64_t value = term.coefficient;
    for (const AtomPtr& atom : term.factors) value = checked_multiply(value, evaluate_atom(*atom, dims, vars));
    sum = checked_add(sum, value);
  }
  return sum;
}

void for_each_symbol(const Expr& e, const std::function<void(const Atom&)>& visit) {
  any_symbol(e, [&](const Atom& symbol) {
    visit(symbol);
    return false;
  });
}

bool uses_var(const Expr& e, int id) {
  return any_symbol(e, [id](const Atom& symbol) { return symbol.kind == Atom::Kind::var && symbol.id == id; });
}

bool uses_any_var(const Expr& e) {
  return any_symbol(e, [](const Atom& symbol) { return symbol.kind == Atom::Kind::var; });
}

bool uses_any_dim(const Expr& e) {
  return any_symbol(e, [](const Atom& symbol) { return symbol.kind == Atom::Kind::dim; });
}

int64_t complexity(const Expr& e) {
  int64_t count = 0;
  for (const Term& term : e.terms()) {
    for (const AtomPtr& atom : term.factors) count += atom->complexity;
  }
  return count;
}

std::optional<Expr> stride_in(const Expr& e, int var_id) {
  std::vector<Term> terms;
  for (Term term : e.terms()) {
    const auto found = std::ranges::find_if(
        term.factors, [&](const AtomPtr& atom) { return atom->kind == Atom::Kind::var && atom->id == var_id; });
    const bool has_var = found != term.factors.end();
    if (has_var) term.factors.erase(found);
    if (!term.factors.empty() && uses_var(Expr::from_terms({term}), var_id)) return std::nullopt;
    if (has_var) terms.push_back(std::move(term));
  }
  return Expr::from_terms(std::move(terms));
}

std::optional<Remainder> find_remainder(const Expr& e) {
  if (e.terms().size() < 2) return std::nullopt;
  for (const Term& term : e.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind != Atom::Kind::floor_div || !could_be_remainder(e, term, *atom)) continue;
      const std::vector<Term> multiple = all_terms(atom->b * Expr::from_terms({{.factors = {atom}}}));
      const std::optional<Term> scale_term = divide_exactly(term, multiple.back());
      if (!scale_term) continue;
      const Expr scale = -Expr::from_terms({*scale_term});
      Expr rest = e - scale * (atom->a - Expr::from_terms(multiple));
      if (rest.terms().size() + 1 < e.terms().size()) return Remainder{std::move(rest), scale, atom};
    }
  }
  return std::nullopt;
}

}  // namespace preheat
