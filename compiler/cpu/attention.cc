// The skeleton of attention. A task packs one head's keys and values, and takes a block of queries through them one
// tile of rows at a time, so the only scores that exist are those few rows, in the first-level cache.
#include <algorithm>

#include "cpu/tiles.h"
#include "cpu/vector_printer.h"
#include "kernel/body_printer.h"

namespace preheat {
namespace {

constexpr std::string_view kSoftmax =
#include "softmax.h.inc"
    ;

constexpr int64_t kTileRows = 6;
// A thread that takes the next block of the same head packs nothing.
constexpr int64_t kBlockQueries = 132;

Expr rounded_up(const Expr& size, int64_t multiple) { return ceil_div(size, multiple) * multiple; }

class AttentionPrinter {
 public:
  AttentionPrinter(SourceWriter& out, const Kernel& kernel, VectorUnit unit)
      : out_(out),
        kernel_(kernel),
        scores_(kernel.attention->scores),
        values_(*kernel.contraction),
        lanes_(unit.lanes),
        key_vectors_(tile_vectors_for(scores_.column.extent, unit)),
        value_vectors_(tile_vectors_for(values_.column.extent, unit)),
        key_packer_(kernel, scores_, lanes_, key_vectors_),
        value_packer_(kernel, values_, lanes_, value_vectors_) {}

  KernelCode print() {
    define_tile(out_, kTileRows, std::max(key_vectors_, value_vectors_), DType::f32, DType::f32);
    out_.include(kSoftmax);
    if (key_packer_.transposes() || value_packer_.transposes()) define_transposition(out_);
    open_function(out_, kernel_);
    const Expr row_blocks = ceil_div(values_.row.extent, kBlockQueries);
    out_.line("const idx rows = {}, row_blocks = {};", index_text(values_.row.extent), index_text(row_blocks));
    out_.line("const idx head_size = {}, keys = {}, columns = {};", index_text(scores_.depth.extent),
              index_text(scores_.column.extent), index_text(values_.column.extent));
    out_.line("const idx row_tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;");
    const int64_t scratch_bytes = print_scratch();

    out_.open("for (idx task = begin; task < end; ++task)");
    out_.line("const idx i{} = task / row_blocks, row_block = task % row_blocks;", values_.batch.var);
    out_.open("if (task == begin || row_block == 0)");
    key_packer_.print(out_, "key_panels", "0", "keys");
    value_packer_.print(out_, "value_panels", "0", "columns");
    out_.close();
    out_.line("const idx end_tile = (row_block + 1) * row_tiles / row_blocks;");
    out_.open("for (idx row_tile = row_block * row_tiles / row_blocks; row_tile < end_tile; ++row_tile)");
    out_.line("const idx first_row = row_tile * TILE_ROWS, height = index_min(rows - first_row, TILE_ROWS);");
    out_.line("const f32* starts[TILE_ROWS];");
    out_.line("tile_t tile;");
    print_queries();
    print_scores();
    print_values();
    for (int i = 0; i < 3; ++i) out_.close();
    return {.grid = {values_.batch.extent * row_blocks}, .scratch_bytes = scratch_bytes};
  }

 private:
  // Each part is a whole number of vectors, and lies at its size in this call.
  int64_t print_scratch() {
    const Expr query_step = rounded_up(scores_.depth.extent, lanes_);
    const Expr score_step = rounded_up(scores_.column.extent, key_vectors_ * lanes_);
    out_.line("const idx query_step = {}, score_step = {};", index_text(query_step), index_text(score_step));
    const std::pair<const char*, Expr> parts[] = {
        {"queries", query_step * kTileRows},
        {"scores", score_step * kTileRows},
        {"key_panels", score_step * scores_.depth.extent},
        {"value_panels", rounded_up(values_.column.extent, value_vectors_ * lanes_) * values_.depth.extent}};
    std::string next = "scratch";
    int64_t elements = 0;
    for (const auto& [name, size] : parts) {
      out_.line("f32* const {} = {};", name, next);
      next = fmt::format("{} + ({})", name, index_text(size));
      elements += std::max<int64_t>(bounds(size).high, 0);
    }
    return elements * static_cast<int64_t>(sizeof(float));
  }

  void open_rows() {
    out_.open("for (idx r = 0; r < height; ++r)");
    out_.line("const idx i{} = first_row + r;", values_.row.var);
  }

  // Rows past the end repeat the last one, and are not stored.
  void point_at(std::string_view rows, std::string_view step) {
    out_.line("for (idx r = 0; r < TILE_ROWS; ++r) starts[r] = {} + index_min(r, height - 1) * {};", rows, step);
  }

  void print_queries() {
    const DType dtype = kernel_.parameters[scores_.lhs.parameter].dtype;
    const Kernel copy{.steps = {{.kind = Step::Kind::load, .dtype = dtype, .access = scores_.lhs}}};
    VectorPrinter body(out_, copy, lanes_);
    open_rows();
    body.open_lanes(scores_.depth, "0", "head_size");
    body.print_steps({.steps = {0}});
    out_.line("*(vf32*)(queries + r * query_step + i{}) = {};", scores_.depth.var, body.as_vector(0));
    body.close_lanes();
    out_.close();
  }

  void print_scores() {
    const Attention& attention = *kernel_.attention;
    const int64_t width = key_vectors_ * lanes_;
    point_at("queries", "query_step");
    out_.line("const vf32 lowest = SPLAT(vf32, -__builtin_inff());");
    out_.line("vf32 tops[TILE_ROWS];");
    out_.line("for (idx r = 0; r < TILE_ROWS; ++r) tops[r] = lowest;");
    out_.open("for (idx left = 0; left < keys; left += {})", width);
    out_.line("const f32* panel = key_panels + left * head_size;");
    print_multiply(out_, values_.row.extent, kTileRows,
                   fmt::format("{}, starts, 1, head_size, 1, panel, (ahead_t){{0}}, 0, tile", key_vectors_));
    out_.line("const idx right = index_min(left + {}, keys);", width);
    open_rows();
    out_.line("const vf32* sums = tile[r];");
    out_.line("vf32 top = tops[r];");
    VectorPrinter body(out_, kernel_, lanes_);
    body.open_lanes(scores_.column, "left", "right");
    out_.line("const vf32 product = *sums++;");
    body.print_steps(attention.sweep);
    out_.line("vf32 score = {};", body.as_vector(attention.value));
    out_.line("if (count < LANES) score = vselect(lanes_between(0, count), score, lowest);");
    out_.line("*(vf32*)(scores + r * score_step + i{}) = score;", scores_.column.var);
    out_.line("top = greater_of(top, score);");
    body.close_lanes();
    out_.line("tops[r] = top;");
    out_.close();
    out_.close();
    out_.line("f32 factors[TILE_ROWS];");
    out_.open("for (idx r = 0; r < height; ++r)");
    out_.line("factors[r] = weigh_row((vf32*)(scores + r * score_step), (keys + LANES - 1) / LANES, tops[r], {});",
              attention.clears_nan ? 1 : 0);
    out_.close();
  }

  void print_values() {
    const int64_t width = value_vectors_ * lanes_;
    point_at("scores", "score_step");
    out_.open("for (idx left = 0; left < columns; left += {})", width);
    out_.line("const f32* panel = value_panels + left * keys;");
    print_multiply(out_, values_.row.extent, kTileRows,
                   fmt::format("{}, starts, 1, keys, 1, panel, (ahead_t){{0}}, 0, tile", value_vectors_));
    out_.line("const idx right = index_min(left + {}, columns);", width);
    open_rows();
    out_.line("const vf32* sums = tile[r];");
    VectorPrinter body(out_, kernel_, lanes_);
    body.open_lanes(values_.column, "left", "right");
    out_.line("const vf32 product = vmultiply(*sums++, SPLAT(vf32, factors[r]));");
    body.print_steps(kernel_.sweeps[0]);
    body.close_lanes();
    out_.close();
    out_.close();
  }

  SourceWriter& out_;
  const Kernel& kernel_;
  const Contraction& scores_;
  const Contraction& values_;
  const int lanes_;
  const int64_t key_vectors_;
  const int64_t value_vectors_;
  const PanelPacker key_packer_;
  const PanelPacker value_packer_;
};

}  // namespace

KernelCode print_attention(SourceWriter& out, const Kernel& kernel, VectorUnit unit) {
  return AttentionPrinter(out, kernel, unit).print();
}

}  // namespace preheat
