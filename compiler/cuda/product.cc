// The skeleton of matmuls and implicit-GEMM convolutions. It says where each operand's elements lie and what follows
// each sum; staging.cuh and tiles.cuh do the rest.
#include <array>
#include <cmath>

#include "cuda/skeletons.h"
#include "kernel/body_printer.h"

namespace preheat {
namespace {

constexpr std::string_view kPreludes[] = {
#include "staging.cuh.inc"
    ,
#include "tiles.cuh.inc"
};

constexpr int64_t kTileColumns = 64;
constexpr int64_t kChunkBytes = 16;
// About as many as a large GPU has multiprocessors.
constexpr double kEnoughTiles = 128;

Precision resolve(Precision precision, DType dtype) {
  if (precision != Precision::model) return precision;
  return dtype == DType::f16 ? Precision::f16 : dtype == DType::bf16 ? Precision::bf16 : Precision::f32;
}

// The geometric middle of a range of sizes.
double typical(const Expr& size) {
  const Interval range = bounds(size);
  return std::sqrt(std::max(1.0, static_cast<double>(range.low)) * static_cast<double>(range.high));
}

// The tallest tile that still leaves enough of them.
int choose_tile_rows(const Contraction& product) {
  const double rows = typical(product.row.extent);
  const double strips = typical(product.batch.extent * ceil_div(product.column.extent, kTileColumns));
  for (const int height : {128, 64}) {
    if (rows > 0.75 * height && strips * std::ceil(rows / height) >= kEnoughTiles) return height;
  }
  return 32;
}

class BlockProductPrinter {
 public:
  BlockProductPrinter(SourceWriter& out, Kernel& kernel, Precision precision)
      : out_(out),
        kernel_(kernel),
        product_(*kernel.contraction),
        precision_(resolve(precision, kernel.parameters[product_.lhs.parameter].dtype)),
        staged_(precision_ == Precision::f16    ? DType::f16
                : precision_ == Precision::bf16 ? DType::bf16
                                                : DType::f32),
        chunk_(kChunkBytes / static_cast<int64_t>(size_of(staged_))),
        tile_rows_(choose_tile_rows(product_)) {}

  KernelCode print() {
    const Expr chunks = ceil_div(product_.depth.extent, chunk_);
    const bool prepacked = can_pack_rhs(kernel_);
    if (prepacked) pack_weights(chunks * chunk_);
    const Expr row_tiles = ceil_div(product_.row.extent, tile_rows_);
    const Expr column_tiles = ceil_div(product_.column.extent, kTileColumns);

    for (const std::string_view prelude : kPreludes) out_.include(prelude);
    open_global_function(out_, kernel_, threads());
    out_.line("const idx block = blockIdx.x, row_tiles = {}, column_tiles = {};", index_text(row_tiles),
              index_text(column_tiles));
    out_.line("const idx i{} = block / column_tiles / row_tiles;", product_.batch.var);
    out_.line("const idx first_row = block / column_tiles % row_tiles * {};", tile_rows_);
    out_.line("const idx first_column = block % column_tiles * kTileColumns;");
    print_stager("lhs", product_.lhs, product_.row, fetch_for(product_.lhs, product_.row), tile_rows_, "first_row");
    print_stager("rhs", product_.rhs, product_.column, prepacked ? "async" : fetch_for(product_.rhs, product_.column),
                 kTileColumns, "first_column");
    out_.open("const auto finish = [=](idx i{}, idx i{}, f32 product)", product_.row.var, product_.column.var);
    for (const int id : kernel_.sweeps[0].steps) print_step(out_, kernel_, id);
    out_.close(";");

    const bool tensor_cores = precision_ != Precision::f32;
    out_.line("multiply_tile<{}, {}>(lhs, rhs, {{{}, {}, {}}}, finish);", tile_rows_,
              tensor_cores ? fmt::format("TensorCoreTile<{}, Format::{}>", tile_rows_, name_of(staged_))
                           : fmt::format("ScalarTile<{}>", tile_rows_),
              index_text(product_.tap.extent), index_text(product_.depth.extent), index_text(chunks));
    out_.close();
    return {.implementation = fmt::format("{}{}{}", family_of(kernel_), tensor_cores ? "-mma-" : "",
                                          tensor_cores ? name_of(precision_) : ""),
            .grid = {product_.batch.extent * row_tiles * column_tiles},
            .block_threads = threads()};
  }

 private:
  int threads() const { return 2 * tile_rows_; }

  // Each column's depth is contiguous, in the staged format and in whole chunks.
  void pack_weights(const Expr& padded_depth) {
    const Shape shape = {product_.batch.extent, product_.column.extent, product_.tap.extent, padded_depth};
    const std::vector<Expr> at = axis_vars(shape);
    pack_rhs(kernel_, staged_, shape, std::array{at[0], at[2], at[3], at[1]});
    // The variable keeps its own extent here; the padding is less than a chunk, and no chunk starts inside it.
    product_.rhs.offset = flatten_index(
        std::array{product_.batch.index(), product_.column.index(), product_.tap.index(), product_.depth.index()},
        shape);
  }

  std::string_view fetch_for(const Access& access, const Loop& line) const {
    const DType source = kernel_.parameters[access.parameter].dtype;
    const bool contiguous = stride_in(access.offset, product_.depth.var) == Expr(1);
    const bool whole_chunks =
        contiguous && is_multiple_of(product_.depth.extent, chunk_) &&
        is_multiple_of(access.offset - product_.depth.index(), kChunkBytes / static_cast<int64_t>(size_of(source)));
    if (whole_chunks && source == staged_) return "async";
    if (whole_chunks && source == DType::f32) return "vectors";
    return !contiguous && stride_in(access.offset, line.var) == Expr(1) ? "elements_across" : "elements";
  }

  void print_stager(std::string_view name, const Access& access, const Loop& line, std::string_view fetch,
                    int64_t lines, std::string_view first_line) {
    out_.open("const auto locate_{} = [=](idx i{}, idx i{}, idx i{}) -> Place", name, line.var, product_.tap.var,
              product_.depth.var);
    out_.line("return {{{}, (bool)({})}};", index_text(access.offset), guards_text(access.guards));
    out_.close(";");
    out_.line(
        "const auto {0} = make_stager<{1}, {2}, Format::{3}, Format::{4}, Fetch::{5}>(p{6}, locate_{0}, {7}, {8});",
        name, lines, threads(), name_of(kernel_.parameters[access.parameter].dtype), name_of(staged_), fetch,
        access.parameter, first_line, index_text(line.extent));
  }

  SourceWriter& out_;
  Kernel& kernel_;
  Contraction& product_;
  Precision precision_;
  DType staged_;
  int64_t chunk_;  // elements
  int tile_rows_;
};

}  // namespace

KernelCode print_block_product(SourceWriter& out, Kernel& kernel, Precision precision) {
  return BlockProductPrinter(out, kernel, precision).print();
}

}  // namespace preheat
