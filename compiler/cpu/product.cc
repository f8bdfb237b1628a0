// The skeleton of matmuls and convolutions. The right operand lies in panels one tile wide: packed at build time if
// it is constant, and otherwise, or if it is quantised, into scratch memory. A task multiplies a block of rows by a
// block of panels that stays in the second-level cache, or by one deep panel in chunks that do. The left operand is
// read in place, through one pointer for each row and tap, unless it lies transposed, as in a weight's gradient.
#include <array>

#include "cpu/levels.h"
#include "cpu/product_schedule.h"
#include "cpu/tiles.h"
#include "cpu/vector_printer.h"
#include "kernel/body_printer.h"

namespace preheat {
namespace {

// So few rows wait for the weights, and rounding them would gain no time.
constexpr int64_t kMostExactRows = 4;

// Elements this far apart along the depth crowd into a few sets of the caches.
constexpr int64_t kFarStep = 256;
constexpr int kChunkStartVar = 1001;  // past the kernel's own
constexpr int kChunkLengthVar = 1002;

// Whether a task first packs its rows as it does its panels.
bool packs_rows(const Kernel& kernel) {
  const Contraction& product = *kernel.contraction;
  return !can_pack_rhs(kernel) && !kernel.levels && product.tap.extent == 1 && product.lhs.guards.empty() &&
         kernel.parameters[product.lhs.parameter].dtype == DType::f32 &&
         stride_in(product.lhs.offset, product.row.var) == Expr(1) &&
         bounds(*stride_in(product.lhs.offset, product.depth.var)).high >= kFarStep;
}

// Reduced precision keeps the weights small; they are widened as they are read.
DType panel_dtype(const Kernel& kernel, Precision precision) {
  if (!can_pack_rhs(kernel)) return DType::f32;
  if (precision == Precision::f16) return DType::f16;
  if (precision == Precision::bf16) return DType::bf16;
  return kernel.parameters[kernel.contraction->rhs.parameter].dtype;
}

// Whether the tiles can be bf16 dot products, which round the left operand too.
bool takes_pairs(const Kernel& kernel, VectorUnit unit, Precision precision) {
  const Contraction& product = *kernel.contraction;
  const bool may_round = precision == Precision::bf16 || kernel.parameters[product.lhs.parameter].dtype == DType::bf16;
  return unit.lanes == 16 && may_round && panel_dtype(kernel, precision) == DType::bf16 &&
         is_multiple_of(product.depth.extent, 2) && stride_in(product.lhs.offset, product.depth.var) == Expr(1);
}

class ProductPrinter {
 public:
  ProductPrinter(SourceWriter& out, Kernel& kernel, VectorUnit unit, DType rhs_dtype, bool in_pairs,
                 const ProductSchedule& schedule)
      : out_(out),
        kernel_(kernel),
        product_(*kernel.contraction),
        lanes_(unit.lanes),
        prepacked_(can_pack_rhs(kernel)),
        packs_rows_(packs_rows(kernel)),
        rhs_dtype_(rhs_dtype),
        in_pairs_(in_pairs),
        tile_vectors_(schedule.tile_columns / lanes_),
        tile_rows_(schedule.tile_rows),
        tile_columns_(schedule.tile_columns),
        block_panels_(schedule.block_panels),
        chunk_length_(schedule.chunk_length + (in_pairs && !cuts_taps() ? schedule.chunk_length % 2 : 0)),
        panels_(ceil_div(product_.column.extent, tile_columns_)),
        column_blocks_(ceil_div(panels_, block_panels_)),
        row_blocks_(ceil_div(product_.row.extent, schedule.block_rows)) {
    if (prepacked_) pack_weights();
    if (kernel.levels) levels_.emplace(kernel, tile_columns_);
    table_bytes_ = (bounds(product_.tap.extent).high * tile_rows_ * 8 + 63) / 64 * 64;
    const int64_t panel_bytes = packs_chunks() ? chunk_length_ * tile_columns_ * static_cast<int64_t>(sizeof(float))
                                               : panel_bytes_of(kernel, tile_columns_, rhs_dtype_);
    rows_offset_ = table_bytes_ + (prepacked_ ? 0 : block_panels_ * panel_bytes);
    sums_offset_ =
        rows_offset_ + (packs_rows_ ? panel_bytes * ((schedule.block_rows + tile_rows_) / tile_columns_ + 1) : 0);
    // Between chunks, the sums of the block's tiles lie in scratch memory.
    const int64_t kept_tiles = chunk_length_ == 0 ? 0 : schedule.block_rows / tile_rows_ + 2;
    staged_offset_ = sums_offset_ + kept_tiles * tile_rows_ * tile_columns_ * static_cast<int64_t>(sizeof(float));
    scratch_bytes_ =
        staged_offset_ + (in_pairs ? tile_rows_ * staged_pitch() * static_cast<int64_t>(sizeof(float)) : 0);
  }

  KernelCode print() {
    print_definitions();
    open_function(out_, kernel_);
    out_.line("const idx rows = {}, columns = {};", index_text(product_.row.extent),
              index_text(product_.column.extent));
    out_.line("const idx taps = {}, depth = {};", index_text(product_.tap.extent), index_text(product_.depth.extent));
    out_.line("const idx panel_size = taps * depth * TILE_COLUMNS;");
    out_.line("const idx row_blocks = {}, column_blocks = {};", index_text(row_blocks_), index_text(column_blocks_));
    out_.line("const idx row_tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;");
    out_.line("const lhs_t** starts = scratch;");
    out_.open("for (idx task = begin; task < end; ++task)");
    // Neighbouring tasks share the operand that takes longer to pack.
    if (packs_rows_) {
      out_.line("const idx band = task / column_blocks, row_block = band % row_blocks;");
      out_.line("const idx block = band / row_blocks * column_blocks + task % column_blocks;");
    } else {
      out_.line("const idx block = task / row_blocks, row_block = task % row_blocks;");
    }
    out_.line("const idx i{} = block / column_blocks;", product_.batch.var);
    out_.line("const idx first_panel = block % column_blocks * BLOCK_PANELS;");
    out_.line("const idx first_column = first_panel * TILE_COLUMNS;");
    out_.line("const idx end_column = index_min(first_column + BLOCK_PANELS * TILE_COLUMNS, columns);");
    print_panels();
    out_.line("const idx first_tile = row_block * row_tiles / row_blocks;");
    out_.line("const idx tiles = (row_block + 1) * row_tiles / row_blocks - first_tile;");
    open_chunks();
    if (!prepacked_ && !levels_) print_packing();
    out_.open("for (idx t = 0; t < tiles; ++t)");
    out_.line("const idx first_row = (first_tile + t) * TILE_ROWS, height = index_min(rows - first_row, TILE_ROWS);");
    print_starts();
    if (in_pairs_) {
      out_.line("void* staged = (char*)scratch + {};", staged_offset_);
      out_.line("const int has_dot = rows > {} && HAS_BF16_DOT;", kMostExactRows);
      out_.line("stage_rows(has_dot, (height + 1) / 2 * 2, starts, chunk_taps, chunk_depth, staged);");
    }
    print_tiles();
    for (int i = 0; i < 4; ++i) out_.close();
    return {.grid = {product_.batch.extent * column_blocks_ * row_blocks_}, .scratch_bytes = scratch_bytes_};
  }

 private:
  bool cuts_taps() const { return product_.tap.extent != 1; }
  bool packs_chunks() const { return !prepacked_ && !kernel_.levels && chunk_length_ > 0; }

  // A chunk, and room for the vector that ends it.
  int64_t staged_pitch() const {
    const int64_t depth = product_.depth.extent.constant_term();
    const int64_t chunk =
        chunk_length_ == 0 ? product_.tap.extent.constant_term() * depth : chunk_length_ * (cuts_taps() ? depth : 1);
    return (chunk + 31) / 32 * 32 + 32;
  }

  void pack_weights() {
    Shape shape = {product_.batch.extent, panels_, product_.tap.extent,
                   floor_div(product_.depth.extent, in_pairs_ ? 2 : 1), tile_columns_};
    if (in_pairs_) shape.emplace_back(2);
    const std::vector<Expr> at = axis_vars(shape);
    const Expr depth = in_pairs_ ? at[3] * 2 + at[5] : at[3];
    pack_rhs(kernel_, rhs_dtype_, shape, std::array{at[0], at[2], depth, at[1] * tile_columns_ + at[4]});
  }

  void print_definitions() {
    define_tile(out_, tile_rows_, tile_vectors_, kernel_.parameters[product_.lhs.parameter].dtype, rhs_dtype_);
    out_.line("#define TILE_COLUMNS {}", tile_columns_);
    out_.line("#define BLOCK_PANELS {}", block_panels_);
    if (levels_) levels_->define(out_);
    if (in_pairs_) define_pairs(out_, kernel_.parameters[product_.lhs.parameter].dtype, staged_pitch());
    if (!prepacked_ && !levels_ && PanelPacker(kernel_, product_, lanes_, tile_vectors_).transposes())
      define_transposition(out_);
    if (!product_.lhs.guards.empty()) out_.line("static lhs_t padding[{}];\n", bounds(product_.depth.extent).high);
  }

  void print_panels() {
    if (prepacked_) {
      return out_.line("const rhs_t* panels = p{} + (i{} * {} + first_panel) * panel_size;", product_.rhs.parameter,
                       product_.batch.var, index_text(panels_));
    }
    out_.line("rhs_t* panels = (rhs_t*)((char*)scratch + {});", table_bytes_);
  }

  // Packs the chunk at hand of an operand whose columns, or rows, go by `along`.
  void print_packer(const Access& operand, const Loop& along, std::string_view to, std::string_view first,
                    std::string_view end) {
    Contraction part = product_;
    part.rhs = operand;
    part.column = along;
    if (packs_chunks()) {
      part.depth.extent = Expr::var(kChunkLengthVar, chunk_length_ + 1);
      const Expr position = part.depth.index() + Expr::var(kChunkStartVar, product_.depth.extent);
      part.rhs.offset = rewrite(operand.offset, [&](const Atom& symbol) {
        return symbol.kind == Atom::Kind::var && symbol.id == part.depth.var ? std::optional(position) : std::nullopt;
      });
    }
    PanelPacker(kernel_, part, lanes_, tile_vectors_).print(out_, to, first, end);
  }

  void print_packing() {
    if (packs_chunks()) out_.line("const idx i{} = first_k, i{} = chunk_depth;", kChunkStartVar, kChunkLengthVar);
    out_.open("{}", packs_chunks() || packs_rows_ ? "" : "if (task == begin || row_block == 0)");
    print_packer(product_.rhs, product_.column, "panels", "first_column", "end_column");
    out_.close();
    if (!packs_rows_) return;
    out_.line("f32* bands = (f32*)((char*)scratch + {});", rows_offset_);
    out_.line("const idx top = first_tile * TILE_ROWS, bottom = index_min(top + tiles * TILE_ROWS, rows);");
    out_.open("{}", packs_chunks() ? "" : "if (task == begin || first_panel == 0)");
    // A block may end anywhere, so its extent is not that of the loop, which could be a multiple of the lanes.
    Access rows = product_.lhs;
    const Loop ragged = {product_.row.var, product_.row.extent * 2 + 1};
    rows.offset = at_start_of(product_.row, rows.offset) + ragged.index();
    print_packer(rows, ragged, "bands", "top", "bottom");
    out_.close();
  }

  // A panel that is not deep is one chunk.
  void open_chunks() {
    const std::string_view whole = cuts_taps() ? "taps" : "depth";
    if (chunk_length_ == 0) {
      out_.open("");
      out_.line("const idx start = 0, length = {};", whole);
    } else {
      out_.open("for (idx start = 0; start == 0 || start < {}; start += {})", whole, chunk_length_);
      out_.line("const idx length = index_min({} - start, {});", whole, chunk_length_);
    }
    out_.line("const idx {};", cuts_taps() ? "first_tap = start, chunk_taps = length, first_k = 0, chunk_depth = depth"
                                           : "first_tap = 0, chunk_taps = 1, first_k = start, chunk_depth = length");
    out_.line("const int is_last = start + length == {};", whole);
    if (levels_) levels_->print_chunk(out_);
    if (!prepacked_) return;
    // The tiles share the fetching of what comes after this chunk or block. One alone reads too fast for that to help.
    out_.line("const int fetches = tiles > 1 && (!is_last || row_block + 1 == row_blocks);");
    out_.line("const idx share = fetches ? ((idx)sizeof(rhs_t) * TILE_COLUMNS + tiles - 1) / tiles : 0;");
  }

  std::string lhs_step() const {
    return packs_rows_ ? "TILE_COLUMNS" : index_text(*stride_in(product_.lhs.offset, product_.depth.var));
  }

  // Rows past the end repeat the last one, and are not stored.
  void print_starts() {
    out_.open("for (idx r = 0; r < TILE_ROWS; ++r)");
    out_.line("const idx i{} = index_min(first_row + r, rows - 1);", product_.row.var);
    if (packs_rows_) {
      out_.line("const idx at = i{} - top, lane = at % TILE_COLUMNS;", product_.row.var);
      out_.line("starts[r] = bands + (at - lane) * chunk_depth + lane;");
      return out_.close();
    }
    out_.open("for (idx i{0} = first_tap; i{0} < first_tap + chunk_taps; ++i{0})", product_.tap.var);
    out_.line("starts[(i{} - first_tap) * TILE_ROWS + r] = ({}) + first_k * ({});", product_.tap.var,
              row_pointer(product_.lhs, product_.depth), lhs_step());
    out_.close();
    out_.close();
  }

  void print_tiles() {
    out_.line("const rhs_t* panel = panels{};",
              levels_ || packs_chunks() ? "" : " + (first_tap * depth + first_k) * TILE_COLUMNS");
    out_.open("for (idx left = first_column; left < end_column; left += TILE_COLUMNS, panel += panel_size)");
    out_.line("ahead_t ahead = {{0}};");
    if (prepacked_) {
      out_.line("const idx steps = chunk_taps * chunk_depth;");
      out_.line(
          "ahead = (ahead_t){{(const char*)(panel + BLOCK_PANELS * steps * TILE_COLUMNS) + t * share * steps, "
          "share}};");
    }
    if (chunk_length_ == 0) {
      out_.line("tile_t tile;");
    } else {
      out_.line("vf32 (*tile)[TILE_VECTORS] = ((tile_t*)((char*)scratch + {}))[t];", sums_offset_);
    }
    const bool has_row_form = levels_ && levels_->can_print_row();
    if (has_row_form) {
      out_.open("if (rows == 1)");
      levels_->print_row(out_, lhs_step());
      out_.close(" else");
    }
    const std::string left =
        in_pairs_ ? "has_dot, staged, steps" : "TILE_VECTORS, starts, chunk_taps, chunk_depth, " + lhs_step();
    print_multiply(out_, product_.row.extent, tile_rows_, left + ", panel, ahead, start > 0, tile",
                   in_pairs_ ? "multiply_pairs" : "multiply_rows");
    out_.line("if (!is_last) continue;");
    const bool whole_tiles = is_multiple_of(product_.column.extent, tile_columns_);
    out_.line("const idx right = {};", whole_tiles ? "left + TILE_COLUMNS" : "index_min(left + TILE_COLUMNS, columns)");
    out_.open("for (idx r = 0; r < height; ++r)");
    out_.line("const idx i{} = first_row + r;", product_.row.var);
    out_.line("const vf32* sums = tile[r];");
    VectorPrinter body(out_, kernel_, lanes_);
    body.open_lanes(product_.column, "left", "right");
    out_.line("const vf32 product = *sums++;");
    body.print_steps(kernel_.sweeps[0]);
    body.close_lanes();
    out_.close();
    out_.close();
  }

  SourceWriter& out_;
  Kernel& kernel_;
  const Contraction& product_;
  const int lanes_;
  const bool prepacked_;
  const bool packs_rows_;
  const DType rhs_dtype_;
  const bool in_pairs_;
  const int64_t tile_vectors_;
  const int64_t tile_rows_;
  const int64_t tile_columns_;
  const int64_t block_panels_;
  const int64_t chunk_length_;
  const Expr panels_;
  const Expr column_blocks_;
  const Expr row_blocks_;
  std::optional<LevelPanels> levels_;
  int64_t table_bytes_ = 0;
  int64_t rows_offset_ = 0;
  int64_t sums_offset_ = 0;
  int64_t staged_offset_ = 0;
  int64_t scratch_bytes_ = 0;
};

}  // namespace

KernelCode print_product(SourceWriter& out, Kernel& kernel, VectorUnit unit, Precision precision,
                         ScheduleChoice& choice) {
  const DType rhs_dtype = panel_dtype(kernel, precision);
  const ProductSchedule schedule = choose_product_schedule(kernel, unit, rhs_dtype, choice);
  return ProductPrinter(out, kernel, unit, rhs_dtype, takes_pairs(kernel, unit, precision), schedule).print();
}

}  // namespace preheat
