#include "cpu/vector_printer.h"

#include <algorithm>

#include "kernel/body_printer.h"

namespace preheat {
namespace {

struct Spelling {
  Op op;
  std::string_view real;  // of f32
  std::string_view mask;
  std::string_view whole;  // of i32
};

constexpr Spelling kSpellings[] = {
    {Op::neg, "-{0}"},
    {Op::abs, "vabs({0})"},
    {Op::exp, "vexp({0})"},
    {Op::sqrt, "vsqrt({0})"},
    {Op::erf, "verf({0})"},
    {Op::tanh, "vtanh({0})"},
    {Op::add, "{0} + {1}", "", "{0} + {1}"},
    {Op::sub, "{0} - {1}", "", "{0} - {1}"},
    {Op::mul, "vmultiply({0}, {1})"},
    {Op::div, "{0} / {1}"},
    {Op::min, "vmin({0}, {1})", "{0} & {1}"},
    {Op::max, "vmax({0}, {1})", "{0} | {1}"},
    {Op::bit_and, "", "{0} & {1}"},
    {Op::bit_or, "", "{0} | {1}"},
    {Op::bit_xor, "", "{0} ^ {1}"},
    {Op::equal, "{0} == {1}", "{0} == {1}", "{0} == {1}"},
    {Op::less, "{0} < {1}", "", "{0} < {1}"},
    {Op::less_equal, "{0} <= {1}", "", "{0} <= {1}"},
    {Op::select, "vselect({0}, {1}, {2})", "({0} & {1}) | (~{0} & {2})"},
};

bool is_held_as_f32(DType dtype) { return register_type(dtype) == "f32"; }

std::optional<std::string> spell(Op op, DType operand, std::vector<std::string> args) {
  args.resize(3);
  for (const Spelling& spelling : kSpellings) {
    const std::string_view form = is_held_as_f32(operand)     ? spelling.real
                                  : operand == DType::boolean ? spelling.mask
                                  : operand == DType::i32     ? spelling.whole
                                                              : "";
    if (spelling.op == op && !form.empty()) return fmt::vformat(form, fmt::make_format_args(args[0], args[1], args[2]));
  }
  return std::nullopt;
}

std::string splat(DType dtype, const std::string& scalar) {
  return fmt::format("SPLAT(v{}, {}{})", register_type(dtype), dtype == DType::boolean ? "-" : "", scalar);
}

std::string read_lane(DType dtype, const std::string& vector) {
  return fmt::format("{}{}[lane]{}", dtype == DType::boolean ? "(b8)(" : "", vector,
                     dtype == DType::boolean ? " & 1)" : "");
}

std::string write_lane(DType dtype, const std::string& vector, const std::string& value) {
  return fmt::format("{}[lane] = {}", vector, dtype == DType::boolean ? "-(i32)(" + value + ")" : value);
}

std::string identity_vector(const Step& reduce) {
  return splat(reduce.dtype, fmt::format("({}){}", register_type(reduce.dtype),
                                         constant_text(reduce.dtype, identity_of(reduce.op, reduce.dtype))));
}

}  // namespace

VectorPrinter::VectorPrinter(SourceWriter& out, const Kernel& kernel, int lanes)
    : out_(out), kernel_(kernel), lanes_(lanes), varying_(kernel.steps.size()) {}

void VectorPrinter::open_lanes(const Loop& loop, std::string_view first, std::string_view end) {
  lane_var_ = loop.var;
  out_.open("for (idx i{0} = {1}; i{0} < {2}; i{0} += LANES)", loop.var, first, end);
  if (is_multiple_of(loop.extent, lanes_)) return out_.line("const idx count = LANES;");
  out_.line("const idx count = index_min({} - i{}, LANES);", end, loop.var);
}

void VectorPrinter::close_lanes() {
  lane_var_.reset();
  out_.close();
}

bool VectorPrinter::varies(const Expr& e) const { return lane_var_ && uses_var(e, *lane_var_); }

void VectorPrinter::mark_varying(const Sweep& sweep) {
  for (const int id : sweep.steps) {
    const Step& step = kernel_.steps[id];
    varying_[id] = step.kind == Step::Kind::product || varies(step.access.offset) ||
                   std::ranges::any_of(step.access.guards, [&](const Expr& guard) { return varies(guard); }) ||
                   std::ranges::any_of(step.args, [&](int arg) -> bool { return varying_[arg]; });
  }
}

std::string VectorPrinter::as_vector(int id) const {
  const std::string name = fmt::format("t{}", id);
  return varying_[id] ? name : splat(kernel_.steps[id].dtype, name);
}

std::string VectorPrinter::in_lane(int id) const {
  const std::string name = fmt::format("t{}", id);
  return varying_[id] ? read_lane(kernel_.steps[id].dtype, name) : name;
}

// Guards that are linear in the lane hold on one run of lanes.
std::optional<VectorPrinter::LaneRange> VectorPrinter::lanes_inside(std::span<const Expr> guards) const {
  LaneRange range;
  std::vector<Expr> uniform;
  for (const Expr& guard : guards) {
    const std::optional<Expr> stride = stride_in(guard, *lane_var_);
    if (!stride || !stride->is_constant()) return std::nullopt;
    const int64_t slope = stride->constant_term();
    if (slope > 0)
      range.first = fmt::format("index_max({}, -floor_div({}, {}))", range.first, index_text(guard), slope);
    if (slope < 0)
      range.end = fmt::format("index_min({}, floor_div({}, {}) + 1)", range.end, index_text(guard), -slope);
    if (slope == 0) uniform.push_back(guard);
  }
  if (!uniform.empty()) range.end = fmt::format("{} ? {} : 0", guards_text(uniform), range.end);
  return range;
}

std::optional<std::string> VectorPrinter::vector_form(const Step& step) const {
  const bool contiguous = stride_in(step.access.offset, *lane_var_) == Expr(1);
  const std::string address = fmt::format("p{} + ({})", step.access.parameter, index_text(step.access.offset));
  const std::optional<LaneRange> inside = lanes_inside(step.access.guards);
  std::vector<std::string> args;
  args.reserve(step.args.size());
  for (const int arg : step.args) args.push_back(as_vector(arg));

  switch (step.kind) {
    case Step::Kind::product: return "product";
    case Step::Kind::condition:
      if (!inside) return std::nullopt;
      return fmt::format("lanes_between({}, {})", inside->first, inside->end);
    case Step::Kind::index: {
      const std::optional<Expr> stride = stride_in(step.access.offset, *lane_var_);
      if (!stride) return std::nullopt;
      return fmt::format("__builtin_convertvector(lane_numbers(), vi64) * (i64)({}) + (i64)({})", index_text(*stride),
                         index_text(step.access.offset));
    }
    case Step::Kind::load:
      if (!contiguous || !inside || !(is_held_as_f32(step.dtype) || step.dtype == DType::boolean) ||
          (!args.empty() && varying_[step.args[0]]))
        return std::nullopt;
      return fmt::format("load_{}({}{}, {}, {})", name_of(step.dtype), address,
                         args.empty() ? "" : fmt::format(" + t{}", step.args[0]), inside->first, inside->end);
    case Step::Kind::store:
      if (!contiguous || step.dtype != DType::f32) return std::nullopt;
      return fmt::format("store_f32({}, {}, count)", address, args[0]);
    case Step::Kind::compute: {
      const DType operand = kernel_.steps[step.args.back()].dtype;
      if (step.op == Op::cast && is_half(operand) && step.dtype == DType::f32) return args[0];
      if (step.op == Op::cast && operand == DType::i64 && step.dtype == DType::i32)
        return fmt::format("__builtin_convertvector({}, vi32)", args[0]);
      return spell(step.op, operand, std::move(args));
    }
    default: return std::nullopt;
  }
}

void VectorPrinter::print_by_lane(int id) {
  const Step& step = kernel_.steps[id];
  const ExprStyle style{.symbol =
                            [&](const Atom& symbol) {
                              const std::string name = index_text(Expr::from_atom(symbol));
                              return symbol.kind == Atom::Kind::var && symbol.id == lane_var_ ? "(" + name + " + lane)"
                                                                                              : name;
                            },
                        .c_syntax = true};
  std::vector<std::string> args;
  args.reserve(step.args.size());
  for (const int arg : step.args) args.push_back(in_lane(arg));
  std::string statement = step_text(kernel_, step, args, style);
  if (step.kind != Step::Kind::store) {
    out_.line("v{} t{} = {{0}};", register_type(step.dtype), id);
    statement = write_lane(step.dtype, fmt::format("t{}", id), statement);
  }
  out_.line("for (int lane = 0; lane < count; ++lane) {};", statement);
}

void VectorPrinter::print_vector_total(int id, std::string_view name) {
  const Step& step = kernel_.steps[id];
  out_.line("v{} {} = {};", register_type(step.dtype), name, identity_vector(step));
}

void VectorPrinter::print_accumulation(int id, const std::string& total, bool all_lanes_exist) {
  const Step& step = kernel_.steps[id];
  std::optional<std::string> term = as_vector(step.args[0]);
  if (!all_lanes_exist) term = spell(Op::select, step.dtype, {"lanes_between(0, count)", *term, identity_vector(step)});
  if (const auto sum = term ? spell(step.op, step.dtype, {total, "(" + *term + ")"}) : std::nullopt) {
    return out_.line("{} = {};", total, *sum);
  }
  const std::vector args = {read_lane(step.dtype, total), in_lane(step.args[0])};
  out_.line("for (int lane = 0; lane < count; ++lane) {};",
            write_lane(step.dtype, total, compute_text(step.op, step.dtype, step.dtype, args)));
}

void VectorPrinter::print_steps(const Sweep& sweep) {
  mark_varying(sweep);
  for (const int id : sweep.steps) {
    const Step& step = kernel_.steps[id];
    if (step.kind == Step::Kind::reduce) continue;
    if (!varying_[id]) {
      print_step(out_, kernel_, id);
    } else if (const auto form = vector_form(step); !form) {
      print_by_lane(id);
    } else if (step.kind == Step::Kind::store) {
      out_.line("{};", *form);
    } else {
      out_.line("const v{} t{} = {};", register_type(step.dtype), id, *form);
    }
  }
}

void VectorPrinter::print_sweep(const Sweep& sweep) {
  mark_varying(sweep);
  const int last = sweep.steps.back();
  const bool reduces = kernel_.steps[last].kind == Step::Kind::reduce;
  const std::string total = fmt::format("t{}", last);
  if (reduces) varying_[last] ? print_vector_total(last, total) : print_total(out_, kernel_, last);
  for (const Loop& loop : sweep.loops)
    out_.open("for (idx i{0} = 0; i{0} < {1}; ++i{0})", loop.var, index_text(loop.extent));
  print_steps(sweep);
  // Lanes that do not exist hold totals of their own, which nothing stores.
  if (reduces) varying_[last] ? print_accumulation(last, total, true) : print_step(out_, kernel_, last);
  for (size_t i = 0; i < sweep.loops.size(); ++i) out_.close();
}

void VectorPrinter::print_sweep_in_lanes(const Sweep& sweep) {
  if (sweep.loops.empty()) return print_steps(sweep);
  const int last = sweep.steps.back();
  const Step& step = kernel_.steps[last];
  const bool reduces = step.kind == Step::Kind::reduce;
  const std::string partial = fmt::format("partial{}", last);
  const auto outer = std::span(sweep.loops).first(sweep.loops.size() - 1);

  if (reduces) print_vector_total(last, partial);
  for (const Loop& loop : outer) out_.open("for (idx i{0} = 0; i{0} < {1}; ++i{0})", loop.var, index_text(loop.extent));
  open_lanes(sweep.loops.back(), "0", index_text(sweep.loops.back().extent));
  print_steps(sweep);
  if (reduces) print_accumulation(last, partial, is_multiple_of(sweep.loops.back().extent, lanes_));
  close_lanes();
  for (size_t i = 0; i < outer.size(); ++i) out_.close();
  if (!reduces) return;

  varying_[last] = false;
  if (is_held_as_f32(step.dtype)) {
    for (int bit = lanes_ / 2; bit > 0; bit /= 2) {
      out_.line("{} = {};", partial,
                *spell(step.op, step.dtype, {partial, fmt::format("swap_lanes({}, {})", partial, bit)}));
    }
    return out_.line("const f32 t{} = {}[0];", last, partial);
  }
  print_total(out_, kernel_, last);
  const std::vector args = {fmt::format("t{}", last), read_lane(step.dtype, partial)};
  out_.line("for (int lane = 0; lane < LANES; ++lane) t{} = {};", last,
            compute_text(step.op, step.dtype, step.dtype, args));
}

}  // namespace preheat
