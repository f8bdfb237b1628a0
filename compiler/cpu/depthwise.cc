// The skeleton of convolutions with one channel in each group. The lanes are channels, and a tile of pixels shares each
// tap's weights. Where each pixel's taps lie is worked out once, for all channels.
#include <algorithm>
#include <array>

#include "cpu/tiles.h"
#include "cpu/vector_printer.h"
#include "kernel/body_printer.h"

namespace preheat {
namespace {

constexpr std::string_view kDepthwise =
#include "depthwise.h.inc"
    ;

constexpr int64_t kDepthwiseTileRows = 8;
constexpr int64_t kTaskProducts = int64_t{1} << 16;

}  // namespace

bool is_depthwise(const Kernel& kernel) {
  const Contraction& product = *kernel.contraction;
  return product.op == Op::conv && product.column.extent == 1 && product.depth.extent == 1 && can_pack_rhs(kernel) &&
         stride_in(product.lhs.offset, product.batch.var) == Expr(1);
}

KernelCode print_depthwise(SourceWriter& out, Kernel& kernel, VectorUnit unit) {
  const Contraction& product = *kernel.contraction;
  const int64_t channels = product.batch.extent.constant_term();
  const int64_t taps = product.tap.extent.constant_term();
  const Shape shape = {ceil_div(channels, unit.lanes), taps, unit.lanes};
  const std::vector<Expr> at = axis_vars(shape);
  pack_rhs(kernel, DType::f32, shape, std::array<Expr, 4>{at[0] * unit.lanes + at[2], at[1], 0, 0});

  const std::string_view lhs = name_of(kernel.parameters[product.lhs.parameter].dtype);
  out.line("#define TILE_ROWS {}", kDepthwiseTileRows);
  out.line("#define TAPS {}", taps);
  out.line("#define LOAD_LHS load_{}", lhs);
  out.line("typedef {} lhs_t;", lhs);
  out.include(kDepthwise);
  if (!product.lhs.guards.empty()) out.line("static lhs_t padding[{}] __attribute__((aligned(64)));\n", channels);

  const int64_t task_rows =
      (kTaskProducts / std::max<int64_t>(channels * taps * kDepthwiseTileRows, 1) + 1) * kDepthwiseTileRows;
  open_function(out, kernel);
  out.line("const lhs_t** starts = scratch;");
  out.line("const idx end_row = index_min(end * {}, {});", task_rows, index_text(product.row.extent));
  out.open("for (idx first_row = begin * {}; first_row < end_row; first_row += TILE_ROWS)", task_rows);
  out.line("const idx height = index_min(end_row - first_row, TILE_ROWS);");
  out.open("for (idx r = 0; r < TILE_ROWS; ++r)");
  out.line("const idx i{} = index_min(first_row + r, end_row - 1);", product.row.var);
  out.line("_Pragma(\"GCC unroll {}\")", taps <= 49 ? 49 : 1);
  out.line("for (idx i{0} = 0; i{0} < TAPS; ++i{0}) starts[i{0} * TILE_ROWS + r] = {1};", product.tap.var,
           row_pointer(product.lhs, product.batch));
  out.close();

  VectorPrinter body(out, kernel, unit.lanes);
  body.open_lanes(product.batch, "0", std::to_string(channels));
  out.line("const vf32* weights = (const vf32*)(p{} + i{} * TAPS);", product.rhs.parameter, product.batch.var);
  out.line("vf32 tile[TILE_ROWS];");
  out.line("if (count == LANES) sum_taps(starts, i{}, LANES, weights, tile);", product.batch.var);
  if (channels % unit.lanes != 0)
    out.line("else sum_taps(starts, i{}, {}, weights, tile);", product.batch.var, channels % unit.lanes);
  out.open("for (idx r = 0; r < height; ++r)");
  out.line("const idx i{} = first_row + r;", product.row.var);
  out.line("const vf32 product = tile[r];");
  body.print_steps(kernel.sweeps[0]);
  out.close();
  body.close_lanes();
  out.close();
  out.close();
  return {.grid = {ceil_div(product.row.extent, task_rows)},
          .scratch_bytes = taps * kDepthwiseTileRows * static_cast<int64_t>(sizeof(void*))};
}

}  // namespace preheat
