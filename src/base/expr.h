#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace preheat {

struct Atom;
struct Term;

struct Interval {
  int64_t low = 0;
  int64_t high = 0;
};

enum class Answer { no, yes, unknown };

// An integer polynomial over dims, loop variables, floor divisions and minima, in one canonical form: expressions
// that the algebra can see to be equal compare equal. Immutable and cheap to copy.
//
// A maximum is held as -min(-a, -b), and a remainder as x - d*(x/d), so that splitting an index and joining it
// again cancels by plain polynomial arithmetic. Overflow of a coefficient throws, and so does growth past
// kMostExprAtoms.
class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)

  // The model's dim number `id`, known to lie in `range`.
  static Expr dim(int id, Interval range);
  // Loop variable number `id`, which runs over [0, extent). With an extent of 1 this is the constant 0.
  static Expr var(int id, const Expr& extent);

  bool is_constant() const { return terms_ == nullptr; }
  std::optional<int64_t> as_constant() const { return is_constant() ? std::optional(constant_) : std::nullopt; }
  // The atom that this is exactly, if any.
  const Atom* as_atom() const;

  // The value is constant_term() plus the sum of terms().
  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const;

  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator-(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);
  Expr operator-() const { return *this * -1; }
  Expr& operator+=(const Expr& other) { return *this = *this + other; }
  Expr& operator*=(const Expr& other) { return *this = *this * other; }

  // By structure, for containers. To compare values, ask is_equal() or is_at_most().
  friend std::strong_ordering operator<=>(const Expr& a, const Expr& b);
  friend bool operator==(const Expr& a, const Expr& b) { return std::is_eq(a <=> b); }

  static Expr from_atom(Atom atom);
  static Expr from_terms(std::vector<Term> terms, int64_t constant = 0);

 private:
  // The terms are in order, and no two are alike.
  static Expr from_canonical(std::vector<Term> terms, int64_t constant);
  static Expr add_multiple(const Expr& a, int64_t scale, const Expr& b);

  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Atom {
  enum class Kind { dim, var, floor_div, min };
  Kind kind = Kind::dim;
  int id = 0;  // dim and var
  Expr a;      // var: its extent; floor_div and min: the operands
  Expr b;
  Interval range;
  int64_t complexity = 1;  // set by from_atom()
};

using AtomPtr = std::shared_ptr<const Atom>;

// A vector of atoms that allocates nothing for one, which is what nearly every term has.
class Factors {
 public:
  using value_type = AtomPtr;

  Factors() = default;
  Factors(AtomPtr atom) : only_(std::move(atom)) {}  // NOLINT(google-explicit-constructor)

  const AtomPtr* begin() const { return only_ ? &only_ : others_.data(); }
  const AtomPtr* end() const { return begin() + size(); }
  size_t size() const { return only_ ? 1 : others_.size(); }
  bool empty() const { return size() == 0; }
  const AtomPtr& operator[](size_t i) const { return begin()[i]; }
  const AtomPtr& back() const { return end()[-1]; }

  void push_back(AtomPtr atom);
  void erase(const AtomPtr* position);

 private:
  AtomPtr only_;
  std::vector<AtomPtr> others_;  // empty where only_ is set
};

// By structure.
std::strong_ordering compare_atoms(const AtomPtr& x, const AtomPtr& y);

struct Term {
  int64_t coefficient = 1;
  Factors factors;  // sorted, never empty
};

// Division rounds down, and the divisor must not be negative. Dividing by 0 gives 0: only empty tensors do it.
Expr floor_div(const Expr& a, const Expr& divisor);
Expr ceil_div(const Expr& a, const Expr& divisor);
Expr mod(const Expr& a, const Expr& divisor);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr product(std::span<const Expr> factors);

// Bounds saturate at the limits of int64_t.
Interval bounds(const Expr& e);
Answer is_at_most(const Expr& a, const Expr& b);
Answer is_equal(const Expr& a, const Expr& b);
// Whether that can be proved. Cheaper than is_at_most(), which also tries to prove the opposite.
bool is_nonnegative(const Expr& e);
inline bool is_multiple_of(const Expr& e, int64_t divisor) { return mod(e, divisor) == 0; }

// Replaces each dim or variable for which `replacement` gives a value, and simplifies.
Expr rewrite(const Expr& e, const std::function<std::optional<Expr>(const Atom&)>& replacement);
// Replaces variable i by values[i], all at once. Variables past the end stay.
Expr substitute(const Expr& e, std::span<const Expr> values);
int64_t evaluate(const Expr& e, std::span<const int64_t> dims, std::span<const int64_t> vars = {});

// Calls `visit` for each dim and variable whose value `e` needs.
void for_each_symbol(const Expr& e, const std::function<void(const Atom&)>& visit);
bool uses_var(const Expr& e, int id);
bool uses_any_var(const Expr& e);
bool uses_any_dim(const Expr& e);
// How many atoms it takes to write `e` out.
int64_t complexity(const Expr& e);
// The s for which e = s*var + (something without var), if s is itself without var.
std::optional<Expr> stride_in(const Expr& e, int var_id);

// e = rest + scale * (quotient->a mod quotient->b), found where that has fewer terms than e.
struct Remainder {
  Expr rest;
  Expr scale;
  AtomPtr quotient;
};
std::optional<Remainder> find_remainder(const Expr& e);

struct ExprStyle {
  // Names a dim or variable. Without it they are d0, d1, ... and i0, i1, ...
  std::function<std::string(const Atom&)> symbol;
  // C's / and % round toward zero, so numerators that may be negative go through floor_div() and floor_mod().
  bool c_syntax = false;
};
std::string to_string(const Expr& e, const ExprStyle& style = {});

}  // namespace preheat
