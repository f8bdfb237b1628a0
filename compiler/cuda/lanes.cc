#include "cuda/lanes.h"

#include <algorithm>

#include "kernel/body_printer.h"

namespace preheat {
namespace {

constexpr std::string_view kPrelude =
#include "lanes.cuh.inc"
    ;

constexpr int kLaneVar = 900;  // past a kernel's own
constexpr int64_t kAccessBytes = 16;
constexpr int64_t kMostLanes = 8;
// Lanes multiply the code, and a longer kernel is not bound by memory.
constexpr size_t kMostSteps = 128;
// Threads that each run whole sweeps are worth more than wide accesses until there are this many.
constexpr int64_t kFewestSweepingThreads = 8192;

bool is_access(const Step& step) { return step.kind == Step::Kind::load || step.kind == Step::Kind::store; }

bool uses_lane(const Expr& e) { return uses_var(e, kLaneVar); }

Expr in_first_lane(const Expr& e) {
  return rewrite(e, [](const Atom& symbol) {
    return symbol.kind == Atom::Kind::var && symbol.id == kLaneVar ? std::optional(Expr(0)) : std::nullopt;
  });
}

}  // namespace

// Takes the most lanes that one access of some tensor can move.
LanePrinter::LanePrinter(const Kernel& kernel, bool in_sweeps) : kernel_(kernel), in_sweeps_(in_sweeps) {
  if (kernel.line || kernel.steps.size() > kMostSteps) return;
  for (int64_t lanes = kMostLanes; lanes > 1; lanes /= 2) {
    const auto gains = [&](const Step& step) {
      return is_packed(step) && lanes * static_cast<int64_t>(size_of(step.dtype)) <= kAccessBytes;
    };
    // Neighbouring threads that stored single elements would no longer store neighbours.
    const auto loses = [&](const Step& step) {
      return step.kind == Step::Kind::store && !is_packed(step) && uses_lane(step.access.offset);
    };
    if (divide_loops(lanes) && std::ranges::any_of(kernel_.steps, gains) &&
        std::ranges::none_of(kernel_.steps, loses)) {
      find_arrays();
      return;
    }
    kernel_ = kernel;
    lanes_ = 1;
    divided_.clear();
  }
}

bool LanePrinter::divide_loops(int64_t lanes) {
  lanes_ = lanes;
  const auto divide = [&](std::vector<Loop>& loops) {
    if (!loops.empty() && is_multiple_of(loops.back().extent, lanes)) {
      loops.back().extent = floor_div(loops.back().extent, lanes);
      divided_.insert(loops.back().var);
    }
  };
  if (in_sweeps_) {
    for (Sweep& sweep : kernel_.sweeps) divide(sweep.loops);
  } else if (!has_loops_in_sweeps(kernel_) ||
             bounds(iterations(kernel_.parallel)).high >= kFewestSweepingThreads * lanes) {
    divide(kernel_.parallel);
  }
  if (divided_.empty()) return false;
  for_each_expr(kernel_, [&](Expr& e) {
    e = rewrite(e, [&](const Atom& symbol) -> std::optional<Expr> {
      if (symbol.kind != Atom::Kind::var || !divided_.contains(symbol.id)) return std::nullopt;
      return Expr::var(symbol.id, floor_div(symbol.a, lanes)) * lanes + Expr::var(kLaneVar, lanes);
    });
  });
  return true;
}

void LanePrinter::find_arrays() {
  for (const Sweep& sweep : kernel_.sweeps) {
    const bool is_divided = !sweep.loops.empty() && divided_.contains(sweep.loops.back().var);
    for (const int id : sweep.steps) {
      const Step& step = kernel_.steps[id];
      if (uses_lane(step.access.offset) || std::ranges::any_of(step.access.guards, uses_lane) ||
          std::ranges::any_of(step.args, [&](int arg) { return is_array(arg); }) ||
          (step.kind == Step::Kind::reduce && is_divided)) {
        by_lane_.insert(id);
      }
    }
  }
}

bool LanePrinter::is_packed(const Step& step) const {
  if (!is_access(step) || (step.kind == Step::Kind::load && !step.args.empty())) return false;
  const int64_t alignment = std::min(lanes_, kAccessBytes / static_cast<int64_t>(size_of(step.dtype)));
  return stride_in(step.access.offset, kLaneVar) == Expr(1) && std::ranges::none_of(step.access.guards, uses_lane) &&
         is_multiple_of(in_first_lane(step.access.offset), alignment);
}

// Lanes along a sweep all add to one total.
bool LanePrinter::is_array(int id) const {
  return by_lane_.contains(id) && !(in_sweeps_ && kernel_.steps[id].kind == Step::Kind::reduce);
}

std::string LanePrinter::value_of(int id) const {
  return is_array(id) ? fmt::format("t{}[i{}]", id, kLaneVar) : fmt::format("t{}", id);
}

void LanePrinter::print_prelude(SourceWriter& out) const {
  if (lanes_ == 1) return;
  out.line("constexpr int kLanes = {};", lanes_);
  out.include(kPrelude);
}

void LanePrinter::print_total(SourceWriter& out, int id) const {
  if (!is_array(id)) return preheat::print_total(out, kernel_, id);
  const Step& step = kernel_.steps[id];
  out.line("{} t{}[kLanes];", register_type(step.dtype), id);
  out.line("EACH_LANE(i{}) {} = {};", kLaneVar, value_of(id),
           constant_text(step.dtype, identity_of(step.op, step.dtype)));
}

void LanePrinter::print_step(SourceWriter& out, int id) const {
  if (!by_lane_.contains(id)) return preheat::print_step(out, kernel_, id);
  const Step& step = kernel_.steps[id];
  std::vector<std::string> args;
  if (step.kind == Step::Kind::reduce) args.push_back(value_of(id));
  for (const int arg : step.args) args.push_back(value_of(arg));

  if (step.kind != Step::Kind::reduce && step.kind != Step::Kind::store)
    out.line("{} t{}[kLanes];", register_type(step.dtype), id);
  if (is_packed(step)) return print_packed(out, id);
  out.line("EACH_LANE(i{}) {} = {};", kLaneVar, value_of(id),
           step.kind == Step::Kind::reduce ? compute_text(step.op, step.dtype, step.dtype, args)
                                           : step_text(kernel_, step, args));
}

void LanePrinter::print_packed(SourceWriter& out, int id) const {
  const Step& step = kernel_.steps[id];
  const std::string pack = fmt::format("Pack<{}>", memory_type(step.dtype));
  const std::string address =
      fmt::format("p{} + ({})", step.access.parameter, index_text(in_first_lane(step.access.offset)));
  const std::string element = fmt::format("pack{}.at[i{}]", id, kLaneVar);
  const auto converted = [&](std::string_view way, const std::string& x) {
    return is_half(step.dtype) ? fmt::format("{}_{}({})", way, name_of(step.dtype), x) : x;
  };
  if (step.kind == Step::Kind::store) {
    out.line("{} pack{};", pack, id);
    out.line("EACH_LANE(i{}) {} = {};", kLaneVar, element, converted("narrow", value_of(step.args[0])));
    out.line("store_pack({}, pack{});", address, id);
    return;
  }
  const std::string load = fmt::format("load_pack({})", address);
  out.line(
      "const {} pack{} = {};", pack, id,
      step.access.guards.empty() ? load : fmt::format("{} ? {} : {}{{}}", guards_text(step.access.guards), load, pack));
  out.line("EACH_LANE(i{}) {} = {}{};", kLaneVar, value_of(id), converted("widen", element),
           step.dtype == DType::boolean ? " != 0" : "");
}

}  // namespace preheat
