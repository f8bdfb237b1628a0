// Printing an Expr, for people and for C.
#include <limits>

#include "base/error.h"
#include "base/expr.h"

namespace preheat {
namespace {

std::string operand(const Expr& e, const ExprStyle& style) {
  const bool bare = e.as_atom() != nullptr || (e.is_constant() && e.constant_term() >= 0);
  return bare ? to_string(e, style) : "(" + to_string(e, style) + ")";
}

std::string division(const Atom& quotient, bool remainder, const ExprStyle& style) {
  if (style.c_syntax && (!is_nonnegative(quotient.a) || bounds(quotient.b).low < 1)) {
    return fmt::format("{}({}, {})", remainder ? "floor_mod" : "floor_div", to_string(quotient.a, style),
                       to_string(quotient.b, style));
  }
  return fmt::format("({} {} {})", operand(quotient.a, style), remainder ? '%' : '/', operand(quotient.b, style));
}

std::string atom_text(const Atom& atom, const ExprStyle& style) {
  if (atom.kind == Atom::Kind::floor_div) return division(atom, false, style);
  if (atom.kind == Atom::Kind::min) {
    return fmt::format("{}({}, {})", style.c_syntax ? "index_min" : "min", to_string(atom.a, style),
                       to_string(atom.b, style));
  }
  return style.symbol ? style.symbol(atom) : fmt::format("{}{}", atom.kind == Atom::Kind::dim ? 'd' : 'i', atom.id);
}

// Appends coefficient * factors to a sum.
void append(std::string& sum, int64_t coefficient, const std::string& factors) {
  const uint64_t magnitude = coefficient < 0 ? -static_cast<uint64_t>(coefficient) : coefficient;
  if (!sum.empty()) sum += coefficient < 0 ? " - " : " + ";
  if (sum.empty() && coefficient < 0) sum += '-';
  if (factors.empty()) {
    sum += std::to_string(magnitude);
  } else {
    sum += magnitude == 1 ? factors : fmt::format("{}*{}", factors, magnitude);
  }
}

void append(std::string& sum, const Expr& e, const std::string& factor, const ExprStyle& style) {
  for (const Term& term : e.terms()) {
    std::string factors = factor;
    for (const AtomPtr& atom : term.factors) factors += (factors.empty() ? "" : "*") + atom_text(*atom, style);
    append(sum, term.coefficient, factors);
  }
  if (e.constant_term() != 0) append(sum, e.constant_term(), factor);
}

}  // namespace

std::string to_string(const Expr& e, const ExprStyle& style) {
  // C has no literal for it: the minus sign applies to a number that does not fit.
  if (style.c_syntax && e == std::numeric_limits<int64_t>::min()) return "(-9223372036854775807 - 1)";
  std::string sum;
  Expr rest = e;
  while (const auto remainder = find_remainder(rest)) {
    append(sum, remainder->scale, division(*remainder->quotient, true, style), style);
    rest = remainder->rest;
  }
  append(sum, rest, "", style);
  return sum.empty() ? "0" : sum;
}

}  // namespace preheat
