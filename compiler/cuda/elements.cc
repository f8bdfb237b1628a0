// The skeleton of map, row and line kernels: each parallel point has one thread, one warp or one block.
#include <algorithm>

#include "cuda/lanes.h"
#include "cuda/skeletons.h"
#include "kernel/body_printer.h"
#include "kernel/line_printer.h"

namespace preheat {
namespace {

constexpr std::string_view kReduce =
#include "reduce.cuh.inc"
    ;

constexpr int kWarp = 32;
constexpr int kBlock = 256;
constexpr int kLargestBlock = 1024;

int threads_per_point(const Kernel& kernel) {
  if (const auto& line = kernel.line) {
    const bool few_long_lines =
        bounds(line->along.extent).high >= kBlock && bounds(iterations(kernel.parallel)).high < 4096;
    return few_long_lines ? kBlock : 1;
  }
  int64_t longest = 1;
  for (const Sweep& sweep : kernel.sweeps) longest = std::max(longest, bounds(iterations(sweep.loops)).high);
  // A few long rows would leave the GPU idle, however they lie.
  const bool few_long_rows = longest >= 512 && bounds(iterations(kernel.parallel)).high < 4096;
  if (!is_contiguous_in_sweeps(kernel) && !few_long_rows) return 1;
  return longest <= 32 * kWarp ? kWarp : longest <= 128 * kBlock ? kBlock : kLargestBlock;
}

void print_sweep(SourceWriter& out, const LanePrinter& body, const Sweep& sweep, int threads) {
  const Kernel& kernel = body.kernel();
  const int last = sweep.steps.back();
  const Step& step = kernel.steps[last];
  const bool reduces = step.kind == Step::Kind::reduce;
  if (reduces) body.print_total(out, last);
  if (threads == 1) {
    for (const Loop& loop : sweep.loops)
      out.open("for (idx i{0} = 0; i{0} < {1}; ++i{0})", loop.var, index_text(loop.extent));
  } else if (!sweep.loops.empty()) {
    out.open("for (idx at = member; at < {}; at += {})", index_text(iterations(sweep.loops)), threads);
    print_loop_variables(out, sweep.loops, "at");
  }
  for (const int id : sweep.steps) {
    const bool once_per_row = threads > 1 && sweep.loops.empty() && kernel.steps[id].kind == Step::Kind::store;
    if (once_per_row) out.line("if (member != 0) return;");
    body.print_step(out, id);
  }
  for (size_t i = 0; i < (threads == 1 ? sweep.loops.size() : std::min<size_t>(sweep.loops.size(), 1)); ++i)
    out.close();
  if (reduces && threads > 1) {
    out.line("t{0} = reduce_row<{1}>(t{0}, []({2} a, {2} b) -> {2} {{ return {3}; }});", last, threads,
             register_type(step.dtype),
             compute_text(step.op, step.dtype, step.dtype, std::vector<std::string>{"a", "b"}));
  }
}

}  // namespace

KernelCode print_thread_elements(SourceWriter& out, const Kernel& whole) {
  const int threads = threads_per_point(whole);
  const LanePrinter body(whole, threads > 1);
  const Kernel& kernel = body.kernel();
  const int block_threads = threads == kWarp ? 4 * kWarp : std::max(threads, kBlock);
  const int block_points = block_threads / threads;
  const Expr points = iterations(kernel.parallel);

  if (threads > 1 && !kernel.line) out.include(kReduce);
  body.print_prelude(out);
  open_global_function(out, whole, block_threads);
  out.line("const idx point = (idx)blockIdx.x * {} + (idx)threadIdx.x / {};", block_points, threads);
  out.line("if (point >= {}) return;", index_text(points));
  if (threads > 1) out.line("const idx member = threadIdx.x % {};", threads);
  print_loop_variables(out, kernel.parallel, "point");
  if (kernel.line) print_line(out, kernel, threads);
  for (const Sweep& sweep : kernel.sweeps) print_sweep(out, body, sweep, threads);
  out.close();
  return {.implementation = std::string(family_of(whole)),
          .grid = {ceil_div(points, block_points)},
          .block_threads = block_threads};
}

}  // namespace preheat
