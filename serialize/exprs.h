// Reading a valid program's table of expressions.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/expr.h"
#include "program.pb.h"

namespace preheat {

// Sets values[i] to the value of program.exprs[i]. Throws ErrorKind::invalid if one does not fit in 64 bits.
void evaluate_exprs(const pb::Program& program, std::span<const int64_t> dims, std::span<int64_t> values);

// For each expression, an interval that holds its value for all dims in their ranges. It may be wider than need be.
std::vector<Interval> bound_exprs(const pb::Program& program);

// For each expression, how many of the plan's steps must be taken before its value is known.
std::vector<int> stages_of_exprs(const pb::Program& program);

// "384", "seq", "batch*(seq - 1)". The dims' names are as the model has them: pass the text through printable().
std::string expr_text(const pb::Program& program, uint32_t index);

}  // namespace preheat
