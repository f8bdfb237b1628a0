// The skeletons of map, row and line kernels.
#include <algorithm>

#include "cpu/skeletons.h"
#include "cpu/vector_printer.h"
#include "kernel/body_printer.h"
#include "kernel/line_printer.h"

namespace preheat {
namespace {

// Scalar steps that take a few microseconds, so that handing a task to a thread costs little beside them.
constexpr int64_t kTaskWork = int64_t{1} << 16;

// How much of the innermost loop one unit of work covers: a multiple of the lanes.
int64_t run_length(const Kernel& kernel, int lanes) {
  const int64_t work = std::max<int64_t>(bounds(work_per_point(kernel)).high, 1);
  return std::max<int64_t>(kTaskWork / work / lanes, 1) * lanes;
}

// Opens the function and a loop over its tasks' units, each a point of `loops`. Returns the number of tasks.
Expr open_units(SourceWriter& out, const Kernel& kernel, std::span<const Loop> loops, const Expr& unit_work) {
  const Expr units = iterations(loops);
  const Expr task_units = floor_div(kTaskWork, unit_work + 1) + 1;
  open_function(out, kernel);
  out.line("const idx task_units = {};", index_text(task_units));
  out.line("const idx last_unit = index_min(end * task_units, {});", index_text(units));
  out.open("for (idx unit = begin * task_units; unit < last_unit; ++unit)");
  print_loop_variables(out, loops, "unit");
  return ceil_div(units, task_units);
}

// Whether it only moves elements, along an innermost loop that would leave most lanes idle: an image's three channels.
bool moves_short_runs(const Kernel& kernel) {
  constexpr int64_t kShortRun = 4;
  const auto computes = [](const Step& step) {
    return step.kind == Step::Kind::compute && step.op != Op::select && step.op != Op::cast;
  };
  return kernel.parallel.size() > 1 && bounds(kernel.parallel.back().extent).high <= kShortRun &&
         !has_loops_in_sweeps(kernel) && std::ranges::none_of(kernel.steps, computes);
}

}  // namespace

KernelCode print_lines(SourceWriter& out, const Kernel& kernel) {
  const Expr tasks = open_units(out, kernel, kernel.parallel, work_per_point(kernel));
  print_line(out, kernel, 1);
  out.close();
  out.close();
  return {.grid = {tasks}};
}

KernelCode print_elements(SourceWriter& out, const Kernel& kernel, VectorUnit unit) {
  const bool lanes_in_sweeps = kernel.parallel.empty() || is_contiguous_in_sweeps(kernel);
  // A unit of work is one point of these loops: a row, or a run of the innermost parallel loop.
  std::vector<Loop> loops = kernel.parallel;
  Expr unit_work = work_per_point(kernel);
  const bool is_scalar = moves_short_runs(kernel);
  if (is_scalar) {
    unit_work *= loops.back().extent;
    loops.pop_back();
  }
  const Loop along = lanes_in_sweeps ? Loop() : loops.back();
  const int64_t run = run_length(kernel, unit.lanes);
  constexpr int kRunVar = 1000;  // past the kernel's own
  if (!lanes_in_sweeps) {
    unit_work *= min(loops.back().extent, run);
    loops.back() = {kRunVar, ceil_div(loops.back().extent, run)};
  }
  const Expr tasks = open_units(out, kernel, loops, unit_work);
  VectorPrinter body(out, kernel, unit.lanes);
  if (lanes_in_sweeps) {
    for (const Sweep& sweep : kernel.sweeps) body.print_sweep_in_lanes(sweep);
  } else {
    out.line("const idx run_end = index_min((i{} + 1) * {}, {});", kRunVar, run, index_text(along.extent));
    if (is_scalar) {
      out.open("for (idx i{0} = i{1} * {2}; i{0} < run_end; ++i{0})", along.var, kRunVar, run);
      out.line("UNROLLED");
      body.print_sweep({.loops = {kernel.parallel.back()}, .steps = kernel.sweeps[0].steps});
    } else {
      body.open_lanes(along, fmt::format("i{} * {}", kRunVar, run), "run_end");
      for (const Sweep& sweep : kernel.sweeps) body.print_sweep(sweep);
    }
    body.close_lanes();
  }
  out.close();
  out.close();
  return {.grid = {tasks}};
}

}  // namespace preheat
