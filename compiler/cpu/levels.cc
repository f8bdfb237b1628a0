#include "cpu/levels.h"

#include "kernel/body_printer.h"

namespace preheat {
namespace {

constexpr std::string_view kLevels =
#include "levels.h.inc"
    ;

constexpr int64_t kWordBytes = 4;

// Lays a constant out as [panels, steps, columns, parts]. Part p of step s is the element at depth s*step + p*part.
void pack(Kernel& kernel, const Access& access, int64_t tile_columns, int64_t step, int64_t parts) {
  const Contraction& product = *kernel.contraction;
  Parameter& parameter = kernel.parameters[access.parameter];
  const Shape shape = {ceil_div(product.column.extent, tile_columns), ceil_div(product.depth.extent, step),
                       tile_columns, parts};
  const std::vector<Expr> at = axis_vars(shape);
  const Expr column = at[0] * tile_columns + at[2];
  const Expr depth = at[1] * step + at[3] * (step / parts);
  Node view = {
      .op = Op::view,
      .dtype = parameter.dtype,
      .shape = shape,
      .index = {rewrite(access.offset, [&](const Atom& var) { return var.id == product.depth.var ? depth : column; })},
      .guards = {product.column.extent - 1 - column, product.depth.extent - 1 - depth}};
  std::erase_if(view.guards, is_nonnegative);
  parameter.packing = std::move(view);
  parameter.layout = "packed " + to_string(shape);
}

// A dtype that holds its values and has a vector load.
void make_float(Parameter& parameter) {
  if (!is_half(parameter.dtype)) parameter.dtype = size_of(parameter.dtype) == 1 ? DType::bf16 : DType::f32;
}

}  // namespace

LevelPanels::LevelPanels(Kernel& kernel, int64_t tile_columns) : kernel_(kernel), levels_(*kernel.levels) {
  const Contraction& product = *kernel.contraction;
  const int64_t word_depth = 32 / levels_.bits;
  words_ = ceil_div(product.depth.extent, word_depth).constant_term();
  blocks_ = ceil_div(product.depth.extent, levels_.block).constant_term();
  pack(kernel, product.rhs, tile_columns, word_depth, kWordBytes);
  for (const std::optional<Access>& access : {std::optional(levels_.scale), levels_.zero}) {
    if (!access) continue;
    make_float(kernel.parameters[access->parameter]);
    pack(kernel, *access, tile_columns, levels_.block, 1);
  }
}

void LevelPanels::define(SourceWriter& out) const {
  out.line("#define LEVEL_BITS {}", levels_.bits);
  out.line("#define LEVELS_ARE_SIGNED {}",
           kernel_.parameters[kernel_.contraction->rhs.parameter].dtype == DType::i8 ? 1 : 0);
  out.include(kLevels);
}

std::string LevelPanels::open_words(SourceWriter& out) const {
  const auto load = [&](const Access& access) {
    return fmt::format("load_{}(p{} + at, 0, LANES)", name_of(kernel_.parameters[access.parameter].dtype),
                       access.parameter);
  };
  out.line("const vu32* words = (const vu32*)p{} + (first_panel * {} + first_k / WORD_DEPTH) * TILE_VECTORS;",
           kernel_.contraction->rhs.parameter, words_);
  out.open("for (idx k = 0; k < chunk_depth; k += WORD_DEPTH)");
  out.line("UNROLLED");
  out.open("for (int v = 0; v < TILE_VECTORS; ++v)");
  out.line("const idx at = (first_panel * {} + (u64)(first_k + k) / {}) * TILE_COLUMNS + v * LANES;", blocks_,
           levels_.block);
  const std::string zero = constant_text(DType::f32, Scalar::of(DType::f32, levels_.fixed_zero));
  return fmt::format("load_word(words++), {}, {}", levels_.zero ? load(*levels_.zero) : "SPLAT(vf32, " + zero + ")",
                     load(levels_.scale));
}

void LevelPanels::print_chunk(SourceWriter& out) const {
  out.open("if ({})", can_print_row() ? "rows > 1" : "1");
  const std::string word = open_words(out);
  out.line("widen_word((vf32*)panels + k * TILE_VECTORS + v, {});", word);
  for (int i = 0; i < 3; ++i) out.close();
}

// A last word that is not full would read past the row.
bool LevelPanels::can_print_row() const {
  const Contraction& product = *kernel_.contraction;
  return bounds(product.row.extent).low <= 1 && is_multiple_of(product.depth.extent, 32 / levels_.bits);
}

void LevelPanels::print_row(SourceWriter& out, std::string_view step) const {
  out.line("vf32 totals[TILE_VECTORS];");
  out.line("UNROLLED");
  out.line("for (int v = 0; v < TILE_VECTORS; ++v) totals[v] = start > 0 ? tile[0][v] : (vf32){{0}};");
  const std::string word = open_words(out);
  out.line("totals[v] += multiply_word(starts[0] + k * ({0}), {0}, {1});", step, word);
  out.close();
  out.close();
  out.line("UNROLLED");
  out.line("for (int v = 0; v < TILE_VECTORS; ++v) tile[0][v] = totals[v];");
}

}  // namespace preheat
