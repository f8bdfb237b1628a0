// Functions, scopes and control flow.
#include "ptx/lower.h"

#include <algorithm>

#include "fault.h"
#include "ptx/lowering.h"

namespace gpusim::ptx {
namespace {

constexpr size_t kMaxCallDepth = 16;

uint32_t append(uint32_t& used, const Variable& variable) {
  const uint32_t offset = (used + variable.alignment - 1) / variable.alignment * variable.alignment;
  used = offset + variable.bytes;
  return offset;
}

}  // namespace

Code lower(const Module& module, const Function& kernel, const std::map<std::string, uint64_t>& globals) {
  return Lowering(module, globals).kernel(kernel);
}

Code Lowering::kernel(const Function& function) {
  code_.name = function.name;
  const auto special = [&](const std::string& name) { return module_scope_[name].value = temporary(false); };
  for (int axis = 0; axis < 3; ++axis) {
    const std::string suffix{'.', "xyz"[axis]};
    code_.thread_index[axis] = special("%tid" + suffix);
    code_.block_size[axis] = special("%ntid" + suffix);
    code_.block_index[axis] = special("%ctaid" + suffix);
    code_.grid_size[axis] = special("%nctaid" + suffix);
  }
  code_.lane_index = special("%laneid");
  module_scope_["WARP_SZ"].value = constant(kLanes);
  carry_ = temporary(false);

  Scope parameters;
  uint32_t parameter_bytes = 0;
  for (const Variable& parameter : function.parameters) {
    const uint32_t offset = append(parameter_bytes, parameter);
    parameters[parameter.name] = {Symbol::Memory, offset, Space::Parameter};
    code_.parameters.push_back({offset, static_cast<uint32_t>(parameter.bytes)});
  }
  body(function, std::move(parameters));
  code_.ops.push_back({.action = Action::Exit});

  for (Op& op : code_.ops) {
    if (op.action == Action::Branch) op.offset = labels_[op.offset];
  }
  place_registers(code_, is_wide_);
  return std::move(code_);
}

void Lowering::body(const Function& function, Scope parameters) {
  std::vector<Scope> callers_scopes = std::exchange(scopes_, {std::move(parameters)});
  returns_.push_back(new_label());
  for (size_t i = 0; i < function.body.size(); ++i) {
    statement_ = &function.body[i];
    switch (statement_->kind) {
      case Statement::Open: open_scope(std::span(function.body).subspan(i + 1)); break;
      case Statement::Close: scopes_.pop_back(); break;
      case Statement::Label: labels_[find(statement_->name).value] = code_.ops.size(); break;
      case Statement::BranchTargets: break;
      case Statement::Declare:
        for (const Variable& variable : statement_->variables) declare(variable, scopes_.back());
        break;
      case Statement::Instruction: instruction(*statement_); break;
    }
  }
  labels_[returns_.back()] = code_.ops.size();
  returns_.pop_back();
  scopes_ = std::move(callers_scopes);
}

// Labels are visible before their statements.
void Lowering::open_scope(std::span<const Statement> following) {
  Scope& scope = scopes_.emplace_back();
  int depth = 0;
  for (const Statement& statement : following) {
    depth += (statement.kind == Statement::Open) - (statement.kind == Statement::Close);
    if (depth < 0) break;
    if (depth > 0) continue;
    if (statement.kind == Statement::Label) scope[statement.name] = {Symbol::Label, new_label()};
    if (statement.kind == Statement::BranchTargets) {
      scope[statement.name] = {.kind = Symbol::BranchTargets, .targets = &statement};
    }
  }
}

size_t Lowering::new_label() {
  labels_.push_back(0);
  return labels_.size() - 1;
}

void Lowering::declare(const Variable& variable, Scope& scope) {
  if (variable.space == "reg") {
    for (uint32_t i = 0; i < std::max(variable.numbered, 1u); ++i) {
      scope[variable.numbered ? variable.name + std::to_string(i) : variable.name] = {
          .value = temporary(variable.type.is_wide()), .is_predicate = variable.type == kPredicate};
    }
  } else if (variable.space == "local" || variable.space == "param") {
    // A call's arguments and results pass through local memory.
    scope[variable.name] = {Symbol::Memory, append(code_.local_bytes, variable), Space::Local};
  } else if (variable.space == "shared") {
    const uint32_t address =
        variable.external ? kDynamicSharedBase : kStaticSharedBase + append(code_.static_shared_bytes, variable);
    if (kStaticSharedBase + code_.static_shared_bytes > kDynamicSharedBase) unknown();
    scope[variable.name] = {Symbol::Memory, address, Space::Shared};
  } else if (const auto global = globals_.find(variable.name); global != globals_.end()) {
    scope[variable.name] = {Symbol::Memory, global->second, Space::Global};
  } else {
    unknown();
  }
}

Lowering::Symbol Lowering::find(const std::string& name) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->find(name); found != scope->end()) return found->second;
  }
  if (!module_scope_.contains(name)) {
    // Declared on first use, since a kernel has only the shared variables that it names.
    const auto variable = std::ranges::find(module_.variables, name, &Variable::name);
    if (variable == module_.variables.end()) {
      fail(CUDA_ERROR_INVALID_PTX, "kernel {}, PTX line {}: the simulator does not know the name {}", code_.name,
           statement_->line, name);
    }
    declare(*variable, module_scope_);
  }
  return module_scope_[name];
}

Lowering::Symbol Lowering::find(const Operand& operand, Symbol::Kind kind) {
  if (operand.kind != Operand::Name || operand.bits) unknown();
  const Symbol symbol = find(operand.name);
  if (symbol.kind != kind) unknown();
  return symbol;
}

void Lowering::instruction(const Statement& statement) {
  const std::string_view name = statement.name;
  opcode_ = name.substr(0, name.find('.'));
  modifiers_.clear();
  for (size_t dot = name.find('.'); dot != name.npos;) {
    const size_t begin = dot + 1;
    dot = name.find('.', begin);
    modifiers_.push_back(name.substr(begin, dot - begin));
  }
  operands_used_ = 0;
  guard_ = statement.guard ? find(*statement.guard, Symbol::Register).value : 0;
  first_temporary_ = is_wide_.size();

  if (opcode_ == "call") return call();
  if (!lower_control() && !lower_move(*this) && !lower_conversion(*this) && !lower_memory(*this) &&
      !lower_collective(*this)) {
    const Type type = take_type();
    (type.kind == Type::Float ? lower_float : lower_integer)(*this, type);
  }
  if (!modifiers_.empty() || operands_used_ != operand_count()) unknown();
}

bool Lowering::lower_control() {
  const auto branch = [](size_t label) { return Op{.action = Action::Branch, .offset = static_cast<int64_t>(label)}; };
  if (opcode_ == "bra") {
    take("uni");
    emit(branch(find(operand(0), Symbol::Label).value));
  } else if (opcode_ == "brx" && take("idx") && !guard_) {
    take("uni");
    uint32_t position = 0;
    for (const Operand& target : find(operand(1), Symbol::BranchTargets).targets->operands) {
      Op op = branch(find(target, Symbol::Label).value);
      op.guard = compute(lanewise<uint32_t, uint32_t>([](uint32_t a, uint32_t b) { return a == b; }),
                         {read(0, kU32), constant(position++)});
      code_.ops.push_back(op);
    }
    emit({.action = Action::Trap});
  } else if (opcode_ == "ret") {
    take("uni");
    emit(returns_.size() > 1 ? branch(returns_.back()) : Op{.action = Action::Exit});
  } else if (opcode_ == "exit" || opcode_ == "trap") {
    emit({.action = opcode_ == "exit" ? Action::Exit : Action::Trap});
  } else {
    return false;
  }
  return true;
}

// call (results), function, (arguments): either list may be absent.
void Lowering::call() {
  take("uni");
  const size_t name_index = operand(0).kind == Operand::List;
  const auto callee = std::ranges::find(module_.functions, operand(name_index).name, &Function::name);
  if (callee == module_.functions.end() || guard_ || !modifiers_.empty() || returns_.size() > kMaxCallDepth) unknown();
  Scope parameters;
  const auto bind = [&](const std::vector<Variable>& formals, size_t index) {
    if (formals.empty()) return;
    const std::vector<Operand>& actuals = operand(index).items;
    if (actuals.size() != formals.size()) unknown();
    for (size_t i = 0; i < formals.size(); ++i) parameters[formals[i].name] = find(actuals[i], Symbol::Memory);
  };
  bind(callee->results, 0);
  bind(callee->parameters, name_index + 1);
  body(*callee, std::move(parameters));
}

}  // namespace gpusim::ptx
