// Reads an Expr from text: whole numbers, names, + - * / %, min(a, b), max(a, b) and parentheses.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "base/expr.h"

namespace preheat {

using NameLookup = std::function<std::optional<Expr>(std::string_view name)>;

// Takes the longest formula from the front of `text`. Throws ErrorKind::invalid.
Expr take_formula(std::string_view& text, const NameLookup& look_up);
// The same for a text that holds nothing else.
Expr parse_formula(std::string_view text, const NameLookup& look_up);

}  // namespace preheat
