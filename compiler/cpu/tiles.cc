#include "cpu/tiles.h"

#include <algorithm>

#include "cpu/vector_printer.h"
#include "kernel/body_printer.h"

namespace preheat {
namespace {

constexpr std::string_view kTile =
#include "tile.h.inc"
    ;
constexpr std::string_view kPairs =
#include "pairs.h.inc"
    ;
constexpr std::string_view kTranspose =
#include "transpose.h.inc"
    ;

// A CPU does not prefetch rows that are this many elements apart.
constexpr int64_t kUnforeseenStep = 256;
constexpr int64_t kStepsAhead = 12;

// The heights that a tile can have, rounded up to even ones, tallest first.
std::vector<int64_t> tile_heights(Interval rows, int64_t tile_rows) {
  std::vector<int64_t> heights;
  for (int64_t height = tile_rows; height > 0; height -= 2) {
    const bool is_last = rows.low != rows.high ? height - 1 <= rows.high : (rows.low % tile_rows + 1) / 2 * 2 == height;
    if (is_last || (height == tile_rows && rows.high >= tile_rows)) heights.push_back(height);
  }
  return heights;
}

}  // namespace

int64_t tile_vectors_for(const Expr& columns, VectorUnit unit) {
  const int64_t needed = std::max<int64_t>(bounds(ceil_div(columns, unit.lanes)).high, 1);
  const int64_t vectors = std::min<int64_t>(unit.registers / 8, needed);
  return vectors == 4 && needed % 4 != 0 && needed % 3 == 0 ? 3 : vectors;
}

int64_t tile_rows_for(int64_t vectors, VectorUnit unit) { return vectors * 8 + 4 <= unit.registers ? 8 : 6; }

void define_tile(SourceWriter& out, int64_t rows, int64_t vectors, DType lhs, DType rhs) {
  out.line("#define TILE_ROWS {}", rows);
  out.line("#define TILE_VECTORS {}", vectors);
  out.line("#define WIDEN_LHS widen_{}", name_of(lhs));
  out.line("#define LOAD_RHS load_{}", name_of(rhs));
  out.line("typedef {} lhs_t;", name_of(lhs));
  out.line("typedef {} rhs_t;", name_of(rhs));
  out.include(kTile);
}

void define_pairs(SourceWriter& out, DType lhs, int64_t pitch) {
  out.line("#define LOAD_LHS load_{}", name_of(lhs));
  out.line("#define STAGED_PITCH {}", pitch);
  out.include(kPairs);
}

void define_transposition(SourceWriter& out) { out.include(kTranspose); }

void print_multiply(SourceWriter& out, const Expr& rows, int64_t tile_rows, std::string_view arguments,
                    std::string_view function) {
  const std::vector<int64_t> heights = tile_heights(bounds(rows), tile_rows);
  for (size_t i = 0; i < heights.size(); ++i) {
    out.line("{}{}{}({}, {});", i > 0 ? "else " : "",
             i + 1 < heights.size() ? fmt::format("if (height > {}) ", heights[i + 1]) : "", function, heights[i],
             arguments);
  }
}

Expr at_start_of(const Loop& loop, const Expr& offset) {
  return rewrite(offset, [&](const Atom& symbol) {
    return symbol.kind == Atom::Kind::var && symbol.id == loop.var ? std::optional<Expr>(0) : std::nullopt;
  });
}

std::string row_pointer(const Access& access, const Loop& along) {
  const std::string pointer =
      fmt::format("p{} + ({})", access.parameter, index_text(at_start_of(along, access.offset)));
  return access.guards.empty() ? pointer : fmt::format("{} ? {} : padding", guards_text(access.guards), pointer);
}

PanelPacker::PanelPacker(const Kernel& kernel, const Contraction& product, int lanes, int64_t vectors)
    : product_(product), dtype_(kernel.parameters[product.rhs.parameter].dtype), lanes_(lanes), vectors_(vectors) {
  const std::optional<Expr> step = stride_in(product.rhs.offset, product.column.var);
  if (dtype_ == DType::f32 && step && *step != 1 && !uses_any_var(*step) && product.tap.extent == 1 &&
      stride_in(product.rhs.offset, product.depth.var) == Expr(1)) {
    column_step_ = step;
  }
}

void PanelPacker::print(SourceWriter& out, std::string_view panels, std::string_view first,
                        std::string_view end) const {
  const int64_t width = vectors_ * lanes_;
  const std::string depth = index_text(product_.depth.extent);
  out.open("");
  out.line("f32* next = {};", panels);
  out.open("for (idx left = {}; left < {}; left += {})", first, end, width);
  out.line("const idx right = index_min(left + {}, {});", width, end);
  if (column_step_) {
    out.line("const idx i{} = left;", product_.column.var);
    out.line("pack_transposed(next, {}, {}, {}, right - left, {});", width, row_pointer(product_.rhs, product_.depth),
             index_text(*column_step_), depth);
    out.line("next += {} * ({});", width, depth);
  } else {
    out.open("for (idx i{0} = 0; i{0} < {1}; ++i{0})", product_.tap.var, index_text(product_.tap.extent));
    out.open("for (idx i{0} = 0; i{0} < {1}; ++i{0}, next += {2})", product_.depth.var, depth, width);
    if (!is_multiple_of(product_.column.extent, width))
      out.line("for (idx v = (right - left) / LANES; v < {}; ++v) ((vf32*)next)[v] = (vf32){{0}};", vectors_);
    const Kernel copy{.steps = {{.kind = Step::Kind::load, .dtype = dtype_, .access = product_.rhs}}};
    VectorPrinter body(out, copy, lanes_);
    body.open_lanes(product_.column, "left", "right");
    const std::optional<Expr> step = stride_in(product_.rhs.offset, product_.depth.var);
    if (step && bounds(*step).high >= kUnforeseenStep) {
      out.line("__builtin_prefetch(p{} + ({}));", product_.rhs.parameter,
               index_text(product_.rhs.offset + *step * kStepsAhead));
    }
    body.print_steps({.steps = {0}});
    out.line("*(vf32*)(next + i{} - left) = {};", product_.column.var, body.as_vector(0));
    body.close_lanes();
    out.close();
    out.close();
  }
  out.close();
  out.close();
}

}  // namespace preheat
