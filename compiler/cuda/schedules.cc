#include "cuda/schedules.h"

#include <algorithm>

#include "kernel/body_printer.h"

namespace preheat {
namespace {

// The chosen schedule's size. As the least plus what the others add, its bounds prove that it is positive.
Expr chosen_size(const std::vector<Schedule>& schedules, int64_t Schedule::* size) {
  int64_t least = INT64_MAX;
  for (const Schedule& schedule : schedules) least = std::min(least, schedule.*size);
  Expr result = least;
  for (const Schedule& schedule : schedules) result += schedule.chosen * (schedule.*size - least);
  return max(result, least);
}

}  // namespace

Expr reaches(const Expr& value, int64_t least) {
  const Interval range = bounds(value);
  return range.low >= least ? 1 : range.high < least ? 0 : min(floor_div(value, least), 1);
}

Expr print_block_position(SourceWriter& out, const Contraction& product, const std::vector<Schedule>& schedules) {
  const Expr height = chosen_size(schedules, &Schedule::rows);
  const Expr width = chosen_size(schedules, &Schedule::columns);
  const Expr row_tiles = ceil_div(product.row.extent, height);
  const Expr column_tiles = width == 0 ? 1 : ceil_div(product.column.extent, width);
  out.line("const idx height = {};", index_text(height));
  out.line("const idx row_tiles = ({} + height - 1) / height;", index_text(product.row.extent));
  if (width == 0) {
    out.line("const idx block = blockIdx.x;");
  } else {
    out.line("const idx width = {};", index_text(width));
    out.line("const idx column_tiles = ({} + width - 1) / width;", index_text(product.column.extent));
    out.line("const idx block = (idx)blockIdx.x / column_tiles;");
    out.line("const idx first_column = (idx)blockIdx.x % column_tiles * width;");
  }
  out.line("const idx i{} = block / row_tiles, first_row = block % row_tiles * height;", product.batch.var);
  return product.batch.extent * row_tiles * column_tiles;
}

void print_dispatch(SourceWriter& out, const std::vector<Schedule>& schedules, std::string_view call) {
  std::string bytes;
  for (const Schedule& schedule : schedules) {
    out.line("using {} = {};", schedule.name, schedule.type);
    bytes += fmt::format(" char for_{0}[{0}::kSharedBytes];", schedule.name);
  }
  out.line("union Room {{{} }};", bytes);
  out.line("__shared__ __align__(128) char shared[sizeof(Room)];");
  for (const Schedule& schedule : schedules) {
    const bool is_last = &schedule == &schedules.back();
    out.line("{}{}::{};", is_last ? "" : fmt::format("if ({}) return ", index_text(schedule.chosen)), schedule.name,
             call);
  }
}

}  // namespace preheat
