// Sizes may be known only at a launch, so a kernel holds each schedule that its ranges can need, behind a branch that
// every thread takes alike. The grid is a formula of the same conditions.
#pragma once

#include <string>
#include <vector>

#include "kernel/kernel.h"
#include "kernel/source_writer.h"

namespace preheat {

// Blocks that keep most multiprocessors of a large GPU busy.
constexpr int64_t kEnoughBlocks = 96;

// 1 where `value` is at least `least`, and otherwise 0. It is a constant where the ranges decide.
Expr reaches(const Expr& value, int64_t least);

// One way for a block to do its work. Of a kernel's schedules, exactly one is chosen in each launch.
struct Schedule {
  Expr chosen;  // 0 or 1
  int64_t rows = 0;
  int64_t columns = 0;  // 0 for all
  std::string name;
  std::string type;  // has kSharedBytes
};

// Names the batch, `first_row` and `first_column` of this block, and gives the number of blocks.
Expr print_block_position(SourceWriter& out, const Contraction& product, const std::vector<Schedule>& schedules);
// Declares `shared`, and calls the static member `call` of the chosen schedule's type.
void print_dispatch(SourceWriter& out, const std::vector<Schedule>& schedules, std::string_view call);

}  // namespace preheat
