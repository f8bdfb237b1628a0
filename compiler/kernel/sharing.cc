#include "kernel/sharing.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace preheat {
namespace {

// Constants make better code, so variants are each compiled unless they are this many, or have this many steps in all.
constexpr size_t kFewestShared = 16;
constexpr size_t kFewestSharedSteps = 384;
// With a kernel's pointers, these stay within the 4 KiB that CUDA has for parameters.
constexpr size_t kMostArguments = 128;
constexpr int64_t kLargestCounter = 1 << 20;

// What one place in the code holds in each kernel of a family.
using Column = std::vector<Expr>;

// The terms that no loop changes.
Expr fixed_part(const Expr& e) {
  std::vector<Term> terms;
  for (const Term& term : e.terms()) {
    if (!uses_any_var(Expr::from_terms({term}))) terms.push_back(term);
  }
  return Expr::from_terms(std::move(terms), e.constant_term());
}

// Puts `change(part)` in the place of each part that could be an argument.
void change_parts(Kernel& kernel, const std::function<Expr(const Expr&)>& change) {
  const auto change_expr = [&](Expr& e) {
    const Expr part = fixed_part(e);
    e = e - part + change(part);
  };
  const auto change_access = [&](Access& access) {
    change_expr(access.offset);
    std::ranges::for_each(access.guards, change_expr);
  };
  for (Step& step : kernel.steps) {
    if (step.kind != Step::Kind::constant) {
      change_access(step.access);
    } else if (step.dtype == DType::i64 && step.value.integer() >= 0 && step.value.integer() <= kLargestCounter) {
      const Expr value = change(step.value.integer());
      step.value = Scalar::from_integer(value.as_constant().value_or(0));
      if (!value.is_constant()) step = {.kind = Step::Kind::index, .dtype = DType::i64, .access = {.offset = value}};
    }
  }
  if (kernel.line) std::ranges::for_each(kernel.line->accesses, change_access);
  if (kernel.contraction) {
    change_access(kernel.contraction->lhs);
    if (!can_pack_rhs(kernel) && !kernel.levels) change_access(kernel.contraction->rhs);
  }
}

struct Family {
  std::vector<size_t> members;
  std::vector<Column> columns;
  std::set<std::vector<Expr>> variants;
};

// The greatest common factor, signed so that a column and its negation have one quotient. 0 for a column of zeros.
int64_t common_factor(const Column& column) {
  int64_t factor = 0;
  const auto add = [&](int64_t number) {
    factor = factor == 0 ? number : std::gcd(factor, number) * (factor < 0 ? -1 : 1);
  };
  for (const Expr& e : column) {
    for (const Term& term : e.terms()) add(term.coefficient);
    add(e.constant_term());
  }
  return factor;
}

Expr divided(const Expr& e, int64_t factor) {
  std::vector<Term> terms(e.terms().begin(), e.terms().end());
  for (Term& term : terms) term.coefficient /= factor;
  return Expr::from_terms(std::move(terms), e.constant_term() / factor);
}

// The new dims of one family.
class Arguments {
 public:
  explicit Arguments(int first_dim) : first_dim_(first_dim) {}

  const std::vector<Column>& values() const { return values_; }

  // One expression for the whole column. It keeps the column's range and its common factor, which prove that indices
  // fit in 32 bits and that loads are aligned.
  Expr stand_in_for(Column column) {
    if (std::ranges::count(column, column[0]) == std::ssize(column)) return column[0];
    const int64_t start = column[0].constant_term();
    for (Expr& e : column) e = e - start;
    const int64_t factor = common_factor(column);
    Interval range{INT64_MAX, INT64_MIN};
    for (Expr& e : column) {
      e = divided(e, factor);
      const Interval own = bounds(e);
      range = {std::min(range.low, own.low), std::max(range.high, own.high)};
    }
    const auto [found, is_new] = ids_.try_emplace(column, first_dim_ + std::ssize(values_));
    if (is_new) values_.push_back(std::move(column));
    return Expr::dim(found->second, range) * factor + start;
  }

 private:
  int first_dim_;
  std::map<Column, int> ids_;
  std::vector<Column> values_;
};

std::map<std::string, Family> find_families(std::span<const Kernel> kernels) {
  std::map<std::string, Family> families;
  for (size_t i = 0; i < kernels.size(); ++i) {
    Kernel blank = kernels[i];
    std::vector<Expr> parts;
    change_parts(blank, [&](const Expr& part) {
      parts.push_back(part);
      return Expr(0);
    });
    for (Parameter& parameter : blank.parameters) parameter.node = 0;
    Family& family = families[std::to_string(parts.size()) + to_text(blank)];
    family.members.push_back(i);
    family.columns.resize(parts.size());
    for (size_t place = 0; place < parts.size(); ++place) family.columns[place].push_back(parts[place]);
    if (family.variants.size() < kFewestShared) family.variants.insert(std::move(parts));
  }
  return families;
}

}  // namespace

std::vector<std::vector<Expr>> share_kernels(std::span<Kernel> kernels, int first_free_dim) {
  std::vector<std::vector<Expr>> values(kernels.size());
  for (const auto& [text, family] : find_families(kernels)) {
    const size_t steps = family.variants.size() * kernels[family.members[0]].steps.size();
    if (family.variants.size() < kFewestShared && steps < kFewestSharedSteps) continue;
    Arguments arguments(first_free_dim);
    std::vector<Expr> stand_ins;
    stand_ins.reserve(family.columns.size());
    for (const Column& column : family.columns) stand_ins.push_back(arguments.stand_in_for(column));
    if (arguments.values().size() > kMostArguments) continue;
    for (size_t i = 0; i < family.members.size(); ++i) {
      auto next = stand_ins.begin();
      change_parts(kernels[family.members[i]], [&](const Expr&) { return *next++; });
      for (const Column& column : arguments.values()) values[family.members[i]].push_back(column[i]);
    }
  }
  return values;
}

}  // namespace preheat
