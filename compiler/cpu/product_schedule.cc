#include "cpu/product_schedule.h"

#include <algorithm>

#include "cpu/levels.h"
#include "cpu/tiles.h"

namespace preheat {
namespace {

constexpr int64_t kBlockBytes = 64 << 10;
// A deeper panel, with the next one that is being fetched and the rows, would not stay in the cache.
constexpr int64_t kDeepPanelBytes = 200 << 10;
constexpr int64_t kChunkBytes = 128 << 10;
constexpr int64_t kBlockRows = 64;
// Packing at run time is paid for again in each block of rows that another thread takes.
constexpr int64_t kBlockRowsWhenPacking = 192;
// So is each chunk of a panel, which is worth cutting only where it is far deeper.
constexpr int64_t kDeepPanelBytesWhenPacking = 512 << 10;

// For the other candidates.
constexpr int64_t kFirstLevelBytes = 32 << 10;
constexpr int64_t kWideBlockBytes = 384 << 10;
constexpr int64_t kFewBlockRows = 24;
constexpr int64_t kTallestTile = 12;

class Candidates {
 public:
  Candidates(const Kernel& kernel, VectorUnit unit, DType rhs_dtype)
      : kernel_(kernel),
        product_(*kernel.contraction),
        unit_(unit),
        rhs_dtype_(rhs_dtype),
        prepacked_(can_pack_rhs(kernel)),
        rows_(bounds(product_.row.extent).high) {}

  ProductSchedule usual() const {
    const int64_t vectors = tile_vectors_for(product_.column.extent, unit_);
    ProductSchedule schedule = {.tile_rows = tile_rows_for(vectors, unit_),
                                .tile_columns = vectors * unit_.lanes,
                                .block_rows = prepacked_ ? kBlockRows : kBlockRowsWhenPacking};
    if (kernel_.levels) {
      schedule.block_panels = 1;
      schedule.chunk_length = LevelPanels::kChunkDepth;
      return schedule;
    }
    const bool is_deep = prepacked_ ? panel_bytes(schedule) > kDeepPanelBytes
                                    : product_.tap.extent == 1 && panel_bytes(schedule) > kDeepPanelBytesWhenPacking;
    return is_deep ? in_chunks(schedule, kChunkBytes) : in_blocks(schedule, kBlockBytes);
  }

  // Each departs from the usual one in one or two ways.
  std::vector<ProductSchedule> others() const {
    std::vector<ProductSchedule> all = other_tiles();
    const ProductSchedule base = usual();
    ProductSchedule tall = base;
    if (rows_ > base.block_rows) tall.block_rows *= 4;
    all.push_back(tall);
    if (rows_ > kFewBlockRows) all.emplace_back(base).block_rows = kFewBlockRows;
    if (kernel_.levels) return all;
    all.push_back(in_blocks(base, 0));
    all.push_back(in_blocks(base, kWideBlockBytes));
    if (prepacked_ && panel_bytes(base) > kFirstLevelBytes) {
      all.push_back(in_chunks(base, kFirstLevelBytes));
      all.push_back(in_chunks(tall, kFirstLevelBytes));
    }
    return all;
  }

 private:
  int64_t panel_bytes(const ProductSchedule& schedule) const {
    return panel_bytes_of(kernel_, schedule.tile_columns, rhs_dtype_);
  }

  // Whole panels, as many as fit in `bytes`.
  ProductSchedule in_blocks(ProductSchedule schedule, int64_t bytes) const {
    const int64_t panels = bounds(ceil_div(product_.column.extent, schedule.tile_columns)).high;
    schedule.block_panels = std::clamp<int64_t>(bytes / panel_bytes(schedule), 1, std::max<int64_t>(panels, 1));
    schedule.chunk_length = 0;
    return schedule;
  }

  // One panel, in equal chunks of about `bytes`.
  ProductSchedule in_chunks(ProductSchedule schedule, int64_t bytes) const {
    const Loop& cut = product_.tap.extent == 1 ? product_.depth : product_.tap;
    schedule.block_panels = 1;
    schedule.chunk_length = ceil_div(bounds(cut.extent).high, (panel_bytes(schedule) - 1) / bytes + 1).constant_term();
    return schedule;
  }

  // The sums, one row of the panel and a broadcast element fill the registers.
  int64_t most_tile_rows(int64_t tile_columns) const {
    const int64_t vectors = tile_columns / unit_.lanes;
    return std::min((unit_.registers - vectors - 1) / vectors / 2 * 2, kTallestTile);
  }

  std::vector<ProductSchedule> other_tiles() const {
    const ProductSchedule base = usual();
    std::vector<ProductSchedule> all;
    for (const int64_t height : {base.tile_rows - 2, most_tile_rows(base.tile_columns)}) {
      if (rows_ > std::min(height, base.tile_rows)) all.emplace_back(base).tile_rows = height;
    }
    // The width of a tile is the layout of a weight, so only panels that are packed at run time may have another.
    if (!prepacked_ && !kernel_.levels && base.tile_columns > unit_.lanes) {
      ProductSchedule narrow = base;
      narrow.tile_columns = base.tile_columns / unit_.lanes / 2 * unit_.lanes;
      narrow.tile_rows = most_tile_rows(narrow.tile_columns);
      all.push_back(in_blocks(narrow, kBlockBytes));
    }
    return all;
  }

  const Kernel& kernel_;
  const Contraction& product_;
  const VectorUnit unit_;
  const DType rhs_dtype_;
  const bool prepacked_;
  const int64_t rows_;  // at most
};

}  // namespace

std::string name_of(const ProductSchedule& schedule) {
  return fmt::format("tile={}x{} task={}x{}{}", schedule.tile_rows, schedule.tile_columns, schedule.block_rows,
                     schedule.block_panels * schedule.tile_columns,
                     schedule.chunk_length == 0 ? "" : fmt::format(" chunk={}", schedule.chunk_length));
}

int64_t panel_bytes_of(const Kernel& kernel, int64_t tile_columns, DType rhs_dtype) {
  const Contraction& product = *kernel.contraction;
  const int64_t depth =
      kernel.levels ? LevelPanels::kChunkDepth : bounds(product.tap.extent * product.depth.extent).high;
  return std::max<int64_t>(depth, 1) * tile_columns * static_cast<int64_t>(size_of(rhs_dtype));
}

ProductSchedule choose_product_schedule(const Kernel& kernel, VectorUnit unit, DType rhs_dtype,
                                        ScheduleChoice& choice) {
  const Candidates candidates(kernel, unit, rhs_dtype);
  return choice.among(candidates.usual(), candidates.others());
}

}  // namespace preheat
