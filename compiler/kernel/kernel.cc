#include "kernel/kernel.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/error.h"

namespace preheat {
namespace {

// One definition for a kernel that may be changed and for one that may not.
template <typename AnyKernel, typename Visit>
void visit_exprs(AnyKernel& kernel, Visit visit) {
  const auto visit_access = [&](auto& access) {
    visit(access.offset);
    for (auto& guard : access.guards) visit(guard);
  };
  for (auto& step : kernel.steps) visit_access(step.access);
  for (auto& loop : kernel.parallel) visit(loop.extent);
  for (auto& sweep : kernel.sweeps) {
    for (auto& loop : sweep.loops) visit(loop.extent);
  }
  if (kernel.line) {
    for (auto& access : kernel.line->accesses) visit_access(access);
    visit(kernel.line->along.extent);
    visit(kernel.line->count);
  }
  if (kernel.attention) {
    visit_access(kernel.attention->scores.lhs);
    visit_access(kernel.attention->scores.rhs);
    visit(kernel.attention->scores.depth.extent);
  }
  if (kernel.contraction) {
    visit_access(kernel.contraction->lhs);
    visit_access(kernel.contraction->rhs);
    visit(kernel.contraction->tap.extent);
    visit(kernel.contraction->depth.extent);
    if (auto& pixels = kernel.contraction->pixels) {
      for (auto* extent : {&pixels->images, &pixels->height, &pixels->width}) visit(*extent);
    }
  }
}

// 1 where stepping the loop moves to the next element, -1 where it jumps, and 0 where it stays.
int contiguity(const Step& step, const Loop& loop) {
  if (step.kind != Step::Kind::load && step.kind != Step::Kind::store) return 0;
  const std::optional<Expr> stride = stride_in(step.access.offset, loop.var);
  return stride == Expr(0) ? 0 : stride == Expr(1) ? 1 : -1;
}

void require(bool condition, const Kernel& kernel, std::string_view problem) {
  if (!condition) fail_internal(fmt::format("a kernel {}:\n{}", problem, to_text(kernel)));
}

void verify_access(const Kernel& kernel, const Access& access, const std::vector<Loop>& scope) {
  require(access.parameter < std::ssize(kernel.parameters), kernel, "uses an unknown parameter");
  const auto verify_symbol = [&](const Atom& symbol) {
    const auto is_loop = [&](const Loop& loop) { return loop.var == symbol.id && loop.extent == symbol.a; };
    require(symbol.kind == Atom::Kind::dim || std::ranges::any_of(scope, is_loop), kernel,
            "uses a variable outside its loop");
  };
  for_each_symbol(access.offset, verify_symbol);
  for (const Expr& guard : access.guards) for_each_symbol(guard, verify_symbol);
}

}  // namespace

Expr iterations(std::span<const Loop> loops) {
  Expr count = 1;
  for (const Loop& loop : loops) count *= loop.extent;
  return count;
}

void for_each_expr(Kernel& kernel, const std::function<void(Expr&)>& visit) { visit_exprs(kernel, visit); }

std::vector<Expr> exprs_of(const Kernel& kernel) {
  std::vector<Expr> exprs;
  visit_exprs(kernel, [&](const Expr& e) { exprs.push_back(e); });
  return exprs;
}

std::vector<Expr> dims_of(const Kernel& kernel) {
  std::set<Expr> dims;
  for (const Expr& e : exprs_of(kernel)) {
    for_each_symbol(e, [&](const Atom& symbol) {
      if (symbol.kind == Atom::Kind::dim) dims.insert(Expr::from_atom(symbol));
    });
  }
  return {dims.begin(), dims.end()};
}

bool has_loops_in_sweeps(const Kernel& kernel) {
  return std::ranges::any_of(kernel.sweeps, [](const Sweep& sweep) { return !sweep.loops.empty(); });
}

bool is_contiguous_in_sweeps(const Kernel& kernel) {
  if (!has_loops_in_sweeps(kernel)) return false;
  if (kernel.parallel.empty()) return true;
  int balance = 0;
  int64_t longest = 0;
  for (const Sweep& sweep : kernel.sweeps) {
    if (sweep.loops.empty()) continue;
    longest = std::max(longest, bounds(sweep.loops.back().extent).high);
    for (const int id : sweep.steps) {
      balance +=
          contiguity(kernel.steps[id], sweep.loops.back()) - contiguity(kernel.steps[id], kernel.parallel.back());
    }
  }
  // A run of a few elements leaves most lanes idle, however well it lies.
  constexpr int64_t kShortRun = 4;
  if (longest <= kShortRun && bounds(kernel.parallel.back().extent).high > longest) return false;
  return balance > 0;
}

Expr work_per_point(const Kernel& kernel) {
  Expr work;
  for (const Sweep& sweep : kernel.sweeps) work += iterations(sweep.loops) * std::ssize(sweep.steps);
  if (kernel.contraction) work += kernel.contraction->tap.extent * kernel.contraction->depth.extent * 2;
  if (const auto& attention = kernel.attention) {
    const Expr per_key = attention->scores.depth.extent * 2 + std::ssize(attention->sweep.steps);
    work += ceil_div(per_key, kernel.contraction->column.extent) * kernel.contraction->depth.extent;
  }
  if (const auto& line = kernel.line)
    work += line->along.extent * (line->op == Op::scan || line->op == Op::scatter ? 2 : 32) + line->count * 4;
  return kernel.custom ? 16 : work;  // a guess
}

bool can_pack_rhs(const Kernel& kernel) {
  const Contraction& product = *kernel.contraction;
  const std::array exprs = {product.rhs.offset, product.batch.extent, product.tap.extent, product.depth.extent,
                            product.column.extent};
  const Parameter& parameter = kernel.parameters[product.rhs.parameter];
  return parameter.constant && !parameter.packing && !kernel.levels && std::ranges::none_of(exprs, uses_any_dim);
}

void pack_rhs(Kernel& kernel, DType dtype, const Shape& shape, std::span<const Expr, 4> position) {
  const Contraction& product = *kernel.contraction;
  Parameter& parameter = kernel.parameters[product.rhs.parameter];
  Node view{.op = Op::view, .dtype = parameter.dtype, .shape = shape};
  std::map<int, Expr> values;
  const std::array loops = {product.batch, product.tap, product.depth, product.column};
  for (size_t i = 0; i < loops.size(); ++i) {
    values[loops[i].var] = position[i];
    view.guards.push_back(loops[i].extent - 1 - position[i]);
  }
  std::erase_if(view.guards, is_nonnegative);
  view.index = {rewrite(product.rhs.offset, [&](const Atom& var) { return values.at(var.id); })};
  parameter.packing = std::move(view);
  parameter.dtype = dtype;
  parameter.layout = "packed " + to_string(shape);
}

void verify_kernel(const Kernel& kernel) {
  if (kernel.custom) return;
  if (const auto& line = kernel.line) {
    std::vector<Loop> scope = kernel.parallel;
    scope.insert(scope.end(), {line->along, {line->along.var + 1, line->count}});
    for (const Access& access : line->accesses) verify_access(kernel, access, scope);
    return;
  }
  std::set<int> visible;
  int stores = 0;
  for (const Sweep& sweep : kernel.sweeps) {
    std::vector<Loop> scope = kernel.parallel;
    scope.insert(scope.end(), sweep.loops.begin(), sweep.loops.end());
    std::set<int> inside = visible;
    for (const int id : sweep.steps) {
      const Step& step = kernel.steps.at(id);
      for (const int arg : step.args) require(inside.contains(arg), kernel, "uses a value that it does not have yet");
      verify_access(kernel, step.access, scope);
      require(step.kind != Step::Kind::product || kernel.contraction, kernel,
              "uses a product that it does not compute");
      if (step.kind == Step::Kind::store) ++stores;
      if (step.kind == Step::Kind::load && kernel.parameters[step.access.parameter].written) {
        require(step.args.empty() && step.access.offset == kernel.steps.back().access.offset &&
                    !has_loops_in_sweeps(kernel),
                kernel, "reads an element that another thread may have changed");
      }
      if (step.kind != Step::Kind::reduce) inside.insert(id);
      if (step.kind == Step::Kind::reduce || sweep.loops.empty()) visible.insert(id);
    }
  }
  require(stores == std::ranges::count(kernel.parameters, true, &Parameter::written), kernel,
          "does not store exactly one value in each result");
  if (const auto& product = kernel.contraction) {
    verify_access(kernel, product->lhs, {product->batch, product->row, product->tap, product->depth});
    verify_access(kernel, product->rhs, {product->batch, product->column, product->tap, product->depth});
    const std::optional<Expr> stride = stride_in(product->lhs.offset, product->depth.var);
    require(stride && !uses_any_var(*stride), kernel, "cannot step through its left operand");
    require(product->lhs.guards.empty() || *stride == 1 || product->depth.extent == 1, kernel,
            "pads a strided operand");
    require(!has_loops_in_sweeps(kernel), kernel, "reduces in an epilogue");
  }
}

}  // namespace preheat
