#include <algorithm>

#include "base/error.h"
#include "kernel/kernel.h"

namespace preheat {
namespace {

constexpr size_t kMostNamedOps = 4;

std::string loops_text(std::span<const Loop> loops) {
  std::string text;
  for (const Loop& loop : loops)
    text += fmt::format("{}i{} < {}", text.empty() ? "" : ", ", loop.var, to_string(loop.extent));
  return text;
}

std::string access_text(const Access& access) {
  const std::string guards = access.guards.empty() ? "" : " where " + to_string(access.guards) + " >= 0";
  return fmt::format("p{}[{}]{}", access.parameter, to_string(access.offset), guards);
}

std::string line_of(const Step& step) {
  std::string args;
  for (const int arg : step.args) args += fmt::format(" t{}", arg);
  switch (step.kind) {
    case Step::Kind::constant:
      return is_float(step.dtype) ? fmt::format("{}", step.value.real()) : std::to_string(step.value.integer());
    case Step::Kind::index: return to_string(step.access.offset);
    case Step::Kind::condition: return to_string(step.access.guards) + " >= 0";
    case Step::Kind::load: return "load " + access_text(step.access) + args;
    case Step::Kind::compute: return std::string(traits_of(step.op).name) + args;
    case Step::Kind::product: return "product";
    case Step::Kind::reduce: return fmt::format("reduce {}{}", traits_of(step.op).name, args);
    case Step::Kind::store: return "store " + access_text(step.access) + args;
  }
  return {};
}

std::string product_text(const Contraction& product) {
  return fmt::format("    product over {}\n      {}\n      {}\n", loops_text(std::vector{product.tap, product.depth}),
                     access_text(product.lhs), access_text(product.rhs));
}

std::string sweep_text(const Kernel& kernel, const Sweep& sweep) {
  std::string text = sweep.loops.empty() ? "" : "    sweep " + loops_text(sweep.loops) + "\n";
  for (const int id : sweep.steps) {
    text += fmt::format("    {}t{} = {} {}\n", sweep.loops.empty() ? "" : "  ", id, name_of(kernel.steps[id].dtype),
                        line_of(kernel.steps[id]));
  }
  return text;
}

}  // namespace

std::string_view family_of(const Kernel& kernel) {
  if (kernel.attention) return "attention";
  if (kernel.contraction) return traits_of(kernel.contraction->op).name;
  if (kernel.line) return traits_of(kernel.line->op).name;
  if (kernel.custom) return "custom";
  if (kernel.parameters[0].updated) return "update";
  return has_loops_in_sweeps(kernel) ? "row" : "map";
}

std::string describe(const Kernel& kernel) {
  std::vector<std::string_view> words;
  for (const Step& step : kernel.steps) {
    std::string_view word;
    if (step.kind == Step::Kind::compute && kernel.steps[step.args.back()].dtype != DType::i64)
      word = traits_of(step.op).name;
    if (step.kind == Step::Kind::reduce) word = step.op == Op::add ? "sum" : traits_of(step.op).name;
    if (step.kind == Step::Kind::load && !step.args.empty()) word = "gather";
    if (!word.empty() && std::ranges::count(words, word) == 0 && words.size() < kMostNamedOps) words.push_back(word);
  }
  std::string name(family_of(kernel));
  for (const std::string_view word : words) name += fmt::format("_{}", word);
  return name;
}

std::string to_text(const Kernel& kernel) {
  std::string text = "kernel " + describe(kernel) + "\n";
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const Parameter& parameter = kernel.parameters[i];
    text += fmt::format("  p{} = %{} {} {}\n", i, parameter.node, name_of(parameter.dtype), parameter.layout);
  }
  text += "  parallel " + loops_text(kernel.parallel) + "\n";
  if (const auto& attention = kernel.attention) {
    text += product_text(attention->scores) + sweep_text(kernel, attention->sweep);
    text += fmt::format("    softmax t{}{}\n", attention->value, attention->clears_nan ? ", 0 for NaN" : "");
  }
  if (kernel.contraction) text += product_text(*kernel.contraction);
  if (const auto& line = kernel.line) {
    text += fmt::format("    {} along {}\n", traits_of(line->combine).name, loops_text({&line->along, 1}));
    for (const Access& access : line->accesses) text += "      " + access_text(access) + "\n";
  }
  for (const Sweep& sweep : kernel.sweeps) text += sweep_text(kernel, sweep);
  return text;
}

}  // namespace preheat
