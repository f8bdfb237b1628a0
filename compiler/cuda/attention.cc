// The skeleton of attention. It says where the queries, keys and values lie, what follows each score and each sum, and
// how large a tile shared memory has room for; attention.cuh does the rest.
#include <algorithm>

#include "cuda/operands.h"
#include "cuda/schedules.h"
#include "cuda/skeletons.h"
#include "kernel/body_printer.h"

namespace preheat {
namespace {

constexpr std::string_view kAttentionPreludes[] = {
#include "attention_warps.cuh.inc"
    ,
#include "attention.cuh.inc"
};

constexpr int kThreads = 128;
constexpr int kResidentBlocks = 2;  // which leaves a thread all the registers that it can name
constexpr int64_t kWarpRows = 16;
constexpr int64_t kMostRows = 64;
// What every GPU gives a block without being asked.
constexpr int64_t kSharedBytes = 48 << 10;

// The largest value of `size`, rounded up.
int64_t room_for(const Expr& size, int64_t multiple) {
  return (std::max<int64_t>(bounds(size).high, 1) + multiple - 1) / multiple * multiple;
}

// Both products run in one format, so where their operands differ it is one that holds both.
DType common_dtype(const Kernel& kernel) {
  const DType queries = kernel.parameters[kernel.attention->scores.lhs.parameter].dtype;
  return queries == kernel.parameters[kernel.contraction->rhs.parameter].dtype ? queries : DType::f32;
}

enum class Blocks { by_size, tall, split_keys };

std::string name_of(Blocks blocks) {
  return blocks == Blocks::tall ? "tall-blocks" : blocks == Blocks::split_keys ? "split-keys" : "by-size";
}

class AttentionPrinter {
 public:
  AttentionPrinter(SourceWriter& out, const Kernel& kernel, Precision precision)
      : out_(out),
        kernel_(kernel),
        scores_(kernel.attention->scores),
        values_(*kernel.contraction),
        arithmetic_(precision, common_dtype(kernel)),
        head_(room_for(scores_.depth.extent, 4 * arithmetic_.chunk())),
        width_(room_for(values_.column.extent, 16)) {}

  KernelCode print(Blocks blocks_to_use) {
    const std::vector<Schedule> schedules = choose_schedules(blocks_to_use);
    include_operand_preludes(out_);
    for (const std::string_view prelude : kAttentionPreludes) out_.include(prelude);
    open_global_function(out_, kernel_, kThreads, kResidentBlocks);
    const Expr blocks = print_block_position(out_, values_, schedules);
    for (const Operand& operand : {Operand{"queries", scores_.lhs, scores_.row, scores_.tap, scores_.depth},
                                   Operand{"keys", scores_.rhs, scores_.column, scores_.tap, scores_.depth},
                                   Operand{"values", values_.rhs, values_.depth, values_.tap, values_.column}}) {
      print_operand(out_, kernel_, operand, arithmetic_.staged);
    }
    out_.open("const auto adjust = [=](idx i{}, idx i{}, f32 product) -> f32", scores_.row.var, scores_.column.var);
    for (const int id : kernel_.attention->sweep.steps) print_step(out_, kernel_, id);
    out_.line("return t{};", kernel_.attention->value);
    out_.close(";");
    print_finish(out_, kernel_);
    print_dispatch(out_, schedules,
                   fmt::format("attend(shared, queries, keys, values, first_row, {}, adjust, finish)",
                               kernel_.attention->clears_nan));
    out_.close();
    return {.implementation = arithmetic_.implementation(kernel_), .grid = {blocks}, .block_threads = kThreads};
  }

 private:
  bool fits(int64_t rows, int64_t keys) const {
    const auto line_bytes = [&](int64_t elements) { return (elements / arithmetic_.chunk() + 1) * kChunkBytes; };
    return (rows + keys) * line_bytes(head_) + keys * line_bytes(width_) <= kSharedBytes;
  }

  // The keys in a tile. Each warp has at least the depth of one mma, and at most what its registers hold with ease.
  int64_t tile_keys(int64_t rows) const {
    const int64_t fewest = 2 * arithmetic_.chunk() * (kMostRows / rows);
    int64_t keys = (rows == kMostRows ? 8 : 16) * arithmetic_.chunk();
    while (keys > fewest && (!fits(rows, keys) || keys / 2 >= bounds(scores_.column.extent).high)) keys /= 2;
    return keys;
  }

  // Tall blocks read the keys and values least often, so they are used wherever there are enough.
  std::vector<Schedule> choose_schedules(Blocks blocks) const {
    const std::string warp = arithmetic_.uses_tensor_cores() ? fmt::format("TensorCoreWarp<{}, {}, Format::{}>", head_,
                                                                           width_, name_of(arithmetic_.staged))
                                                             : fmt::format("ScalarWarp<{}, {}>", head_, width_);
    const auto schedule = [&](const Expr& chosen, int64_t rows, std::string name) {
      return Schedule{chosen, rows, 0, std::move(name),
                      fmt::format("Attention<{}, {}, {}>", rows, tile_keys(rows), warp)};
    };
    const int64_t height = fits(kMostRows, 16) ? kMostRows : kMostRows / 2;
    const Expr fills_gpu = min(reaches(values_.row.extent, height / 2 + 1),
                               reaches(values_.batch.extent * ceil_div(values_.row.extent, height), kEnoughBlocks));
    const Expr tall = blocks == Blocks::by_size ? fills_gpu : blocks == Blocks::tall ? 1 : 0;
    std::vector<Schedule> schedules = {schedule(tall, height, "Tall"), schedule(1 - tall, kWarpRows, "SplitKeys")};
    std::erase_if(schedules, [](const Schedule& one) { return one.chosen == 0; });
    return schedules;
  }

  SourceWriter& out_;
  const Kernel& kernel_;
  const Contraction& scores_;
  const Contraction& values_;
  const Arithmetic arithmetic_;
  const int64_t head_;   // elements of a query or key in shared memory
  const int64_t width_;  // and of a value
};

}  // namespace

KernelCode print_block_attention(SourceWriter& out, const Kernel& kernel, Precision precision, ScheduleChoice& choice) {
  const Blocks blocks = choice.among(Blocks::by_size, {Blocks::tall, Blocks::split_keys});
  return AttentionPrinter(out, kernel, precision).print(blocks);
}

}  // namespace preheat
