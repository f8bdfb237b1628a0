#include "kernel/body_printer.h"

#include <cmath>

#include "base/error.h"

namespace preheat {
namespace {

// {0} and {1} are the arguments and {2} is the suffix of <math.h>'s names. An integer form is cast to the result's
// type; its {2} is an unsigned type, in which overflow is defined.
struct Spelling {
  Op op;
  std::string_view real;
  std::string_view integer;
  std::string_view signed_integer;  // where it differs
};

constexpr Spelling kSpellings[] = {
    {Op::neg, "-{0}", "0 - ({2}){0}"},
    {Op::abs, "fabs{2}({0})", "{0}", "{0} < 0 ? 0 - ({2}){0} : {0}"},
    {Op::exp, "exp{2}({0})"},
    {Op::log, "log{2}({0})"},
    {Op::sqrt, "sqrt{2}({0})"},
    {Op::erf, "erf{2}({0})"},
    {Op::tanh, "tanh{2}({0})"},
    {Op::sin, "sin{2}({0})"},
    {Op::cos, "cos{2}({0})"},
    {Op::floor, "floor{2}({0})"},
    {Op::ceil, "ceil{2}({0})"},
    {Op::round, "rint{2}({0})"},
    {Op::add, "{0} + {1}", "({2}){0} + {1}"},
    {Op::sub, "{0} - {1}", "({2}){0} - {1}"},
    {Op::mul, "multiply{2}({0}, {1})", "({2}){0} * {1}"},
    {Op::div, "{0} / {1}", "{1} == 0 ? 0 : {0} / {1}", "{1} == 0 ? 0 : {1} == -1 ? 0 - ({2}){0} : {0} / {1}"},
    {Op::rem, "fmod{2}({0}, {1})", "{1} == 0 ? 0 : {0} % {1}", "{1} == 0 || {1} == -1 ? 0 : {0} % {1}"},
    {Op::pow, "pow{2}({0}, {1})"},
    {Op::min, "{0} < {1} || {0} != {0} ? {0} : {1}", "{0} < {1} ? {0} : {1}"},
    {Op::max, "{0} > {1} || {0} != {0} ? {0} : {1}", "{0} > {1} ? {0} : {1}"},
    {Op::bit_and, "", "{0} & {1}"},
    {Op::bit_or, "", "{0} | {1}"},
    {Op::bit_xor, "", "{0} ^ {1}"},
    {Op::equal, "{0} == {1}", "{0} == {1}"},
    {Op::less, "{0} < {1}", "{0} < {1}"},
    {Op::less_equal, "{0} <= {1}", "{0} <= {1}"},
};

std::string cast_text(DType from, DType to, const std::string& x) {
  if (to == DType::boolean) return x + " != 0";
  if (is_half(to)) return fmt::format("widen_{0}(narrow_{0}((f32){1}))", name_of(to), x);
  if (!is_float(from) || is_float(to)) return fmt::format("({}){}", name_of(to), x);
  // Outside the range C leaves the result open, and CPUs and GPUs differ.
  const DType real = from == DType::f64 ? from : DType::f32;
  const Scalar low = Scalar::lowest(to);
  const Scalar high = Scalar::highest(to);
  const auto limit = [&](Scalar value) { return constant_text(real, apply(Op::cast, to, real, {&value, 1})); };
  return fmt::format("{0} != {0} ? 0 : {0} <= {1} ? {2} : {0} >= {3} ? {4} : ({5}){0}", x, limit(low),
                     constant_text(to, low), limit(high), constant_text(to, high), name_of(to));
}

// A half is held as f32, and goes through the 16 bits that it has in memory.
std::string bitcast_text(DType from, DType to, const std::string& x) {
  std::string bits = fmt::format("(u{}){}", 8 * size_of(from), x);
  if (is_float(from)) bits = fmt::format("{}_{}({})", is_half(from) ? "narrow" : "bits_of", name_of(from), x);
  if (is_half(to)) return fmt::format("widen_{}({})", name_of(to), bits);
  return is_float(to) ? fmt::format("{}_from_bits({})", name_of(to), bits) : fmt::format("({}){}", name_of(to), bits);
}

std::string load_text(const Step& step, std::span<const std::string> args, const ExprStyle& style) {
  std::string text = fmt::format("p{}[{}{}]", step.access.parameter, index_text(step.access.offset, style),
                                 args.empty() ? "" : " + " + args[0]);
  if (is_half(step.dtype)) text = fmt::format("widen_{}({})", name_of(step.dtype), text);
  if (step.dtype == DType::boolean) text += " != 0";
  return step.access.guards.empty() ? text : fmt::format("{} ? {} : 0", guards_text(step.access.guards, style), text);
}

}  // namespace

std::string_view scalar_prelude() {
  return
#include "scalar_prelude.h.inc"
      ;
}

std::string_view memory_type(DType dtype) { return dtype == DType::boolean ? "b8" : name_of(dtype); }

std::string_view register_type(DType dtype) { return is_half(dtype) ? "f32" : memory_type(dtype); }

std::string index_text(const Expr& e, const ExprStyle& style) { return to_string(e, style); }

std::string guards_text(std::span<const Expr> guards, const ExprStyle& style) {
  std::string text;
  for (const Expr& guard : guards) text += (text.empty() ? "" : " && ") + index_text(guard, style) + " >= 0";
  return text.empty() ? "1" : text;
}

std::string constant_text(DType dtype, Scalar value) {
  if (dtype == DType::u64) return fmt::format("{}ULL", static_cast<uint64_t>(value.integer()));
  if (!is_float(dtype)) return index_text(value.integer());
  if (!std::isfinite(value.real())) {
    return fmt::format("f32_from_bits({:#x}U)", std::bit_cast<uint32_t>(static_cast<float>(value.real())));
  }
  return fmt::format("{:a}{}", value.real(), dtype == DType::f64 ? "" : "f");
}

std::string compute_text(Op op, DType operand, DType result, std::span<const std::string> args) {
  if (op == Op::cast) return cast_text(operand, result, args[0]);
  if (op == Op::bitcast) return bitcast_text(operand, result, args[0]);
  if (op == Op::select) return fmt::format("{} ? {} : {}", args[0], args[1], args[2]);
  for (const Spelling& spelling : kSpellings) {
    if (spelling.op != op) continue;
    const auto spell = [&](std::string_view form, std::string_view extra) {
      return fmt::vformat(form, fmt::make_format_args(args.front(), args.back(), extra));
    };
    if (is_float(operand)) return spell(spelling.real, operand == DType::f64 ? "" : "f");
    const bool is_signed = is_signed_integer(operand) && !spelling.signed_integer.empty();
    return fmt::format(
        "({})({})", register_type(result),
        spell(is_signed ? spelling.signed_integer : spelling.integer, size_of(operand) == 8 ? "u64" : "u32"));
  }
  fail_internal(fmt::format("{} has no spelling in C", traits_of(op).name));
}

std::string step_text(const Kernel& kernel, const Step& step, std::span<const std::string> args,
                      const ExprStyle& style) {
  switch (step.kind) {
    case Step::Kind::constant: return constant_text(step.dtype, step.value);
    case Step::Kind::index: return index_text(step.access.offset, style);
    case Step::Kind::condition: return guards_text(step.access.guards, style);
    case Step::Kind::load: return load_text(step, args, style);
    case Step::Kind::product: return "product";
    case Step::Kind::compute: return compute_text(step.op, kernel.steps[step.args.back()].dtype, step.dtype, args);
    case Step::Kind::store:
      return fmt::format("p{}[{}] = {}", step.access.parameter, index_text(step.access.offset, style),
                         is_half(step.dtype) ? fmt::format("narrow_{}({})", name_of(step.dtype), args[0]) : args[0]);
    case Step::Kind::reduce: break;
  }
  fail_internal("a reduction was printed as a value");
}

std::string parameter_declaration(const Kernel& kernel, int parameter) {
  return fmt::format("{}{}* __restrict__ p{}", kernel.parameters[parameter].written ? "" : "const ",
                     memory_type(kernel.parameters[parameter].dtype), parameter);
}

void print_loop_variables(SourceWriter& out, std::span<const Loop> loops, std::string_view position) {
  for (size_t i = 0; i < loops.size(); ++i) {
    std::string text(position);
    if (i + 1 < loops.size()) text += fmt::format(" / ({})", index_text(iterations(loops.subspan(i + 1))));
    if (i > 0) text += fmt::format(" % ({})", index_text(loops[i].extent));
    out.line("const idx i{} = {};", loops[i].var, text);
  }
}

void print_total(SourceWriter& out, const Kernel& kernel, int id) {
  const Step& step = kernel.steps[id];
  out.line("{} t{} = {};", register_type(step.dtype), id, constant_text(step.dtype, identity_of(step.op, step.dtype)));
}

void print_step(SourceWriter& out, const Kernel& kernel, int id) {
  const Step& step = kernel.steps[id];
  std::vector<std::string> args;
  if (step.kind == Step::Kind::reduce) args.push_back(fmt::format("t{}", id));
  for (const int arg : step.args) args.push_back(fmt::format("t{}", arg));

  if (step.kind == Step::Kind::reduce) {
    out.line("t{} = {};", id, compute_text(step.op, step.dtype, step.dtype, args));
  } else if (step.kind == Step::Kind::store) {
    out.line("{};", step_text(kernel, step, args));
  } else {
    const bool in_hex = step.kind == Step::Kind::constant && is_float(step.dtype);
    out.line("const {} t{} = {};{}", register_type(step.dtype), id, step_text(kernel, step, args),
             in_hex ? fmt::format("  // {:g}", step.value.real()) : "");
  }
}

}  // namespace preheat
