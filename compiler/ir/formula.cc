#include "ir/formula.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"

namespace preheat {
namespace {

constexpr int kDeepest = 200;

class FormulaReader {
 public:
  FormulaReader(std::string_view& text, const NameLookup& look_up) : rest_(text), look_up_(look_up) {}

  Expr sum() {
    for (Expr value = term();;) {
      if (accept('+')) {
        value += term();
      } else if (accept('-')) {
        value += -term();
      } else {
        return value;
      }
    }
  }

  [[noreturn]] void expected(std::string_view what) const {
    fail(ErrorKind::invalid, "expected {} at {}", what, rest_.empty() ? "the end" : quote(rest_));
  }

 private:
  bool accept(char sign) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t")));
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  Expr sum_before(char sign) {
    Expr value = sum();
    if (!accept(sign)) expected(quote({&sign, 1}));
    return value;
  }

  Expr divisor() {
    Expr value = factor();
    if (is_nonnegative(value) && value != 0) return value;
    fail(ErrorKind::invalid, "a divisor must be positive");
  }

  Expr term() {
    for (Expr value = factor();;) {
      if (accept('*')) {
        value *= factor();
      } else if (accept('/')) {
        value = floor_div(value, divisor());
      } else if (accept('%')) {
        value = mod(value, divisor());
      } else {
        return value;
      }
    }
  }

  Expr factor() {
    if (++depth_ > kDeepest) fail(ErrorKind::invalid, "it nests more than {} deep", kDeepest);
    Expr value = accept('-') ? -factor() : accept('(') ? sum_before(')') : word();
    --depth_;
    return value;
  }

  Expr word() {
    const auto* end = std::ranges::find_if(rest_, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; });
    const std::string_view name(rest_.begin(), end);
    if (name.empty()) expected("a name or a number");
    rest_.remove_prefix(name.size());
    if ((name == "min" || name == "max") && accept('(')) {
      const Expr first = sum_before(',');
      return name == "min" ? min(first, sum_before(')')) : max(first, sum_before(')'));
    }
    int64_t number = 0;
    const auto [stop, error] = std::from_chars(name.begin(), name.end(), number);
    if (error == std::errc() && stop == name.end()) return number;
    if (const std::optional<Expr> value = look_up_(name)) return *value;
    fail(ErrorKind::invalid, "{} is neither a whole number nor a known name", quote(name));
  }

  std::string_view& rest_;
  const NameLookup& look_up_;
  int depth_ = 0;
};

}  // namespace

Expr take_formula(std::string_view& text, const NameLookup& look_up) { return FormulaReader(text, look_up).sum(); }

Expr parse_formula(std::string_view text, const NameLookup& look_up) {
  FormulaReader reader(text, look_up);
  Expr value = reader.sum();
  if (!text.empty()) reader.expected("one of + - * / %");
  return value;
}

}  // namespace preheat
