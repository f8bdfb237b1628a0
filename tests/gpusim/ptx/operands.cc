// Modifiers, operands and the emitting of operations.
#include <algorithm>
#include <bit>

#include "fault.h"
#include "ptx/lowering.h"

namespace gpusim::ptx {

bool Lowering::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Lowering::take_one_of(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view& modifier : modifiers) {
    if (take(modifier)) return &modifier - modifiers.begin();
  }
  return -1;
}

Type Lowering::take_type() {
  for (std::string_view modifier : modifiers_) {
    if (const auto type = find_type(modifier)) {
      take(modifier);
      return *type;
    }
  }
  unknown();
}

void Lowering::unknown() const {
  fail(CUDA_ERROR_INVALID_PTX, "kernel {}, PTX line {}: the simulator does not know this form of '{}'", code_.name,
       statement_->line, statement_->variables.empty() ? statement_->name : statement_->variables[0].name);
}

const Operand& Lowering::operand(size_t index) {
  if (index >= operand_count()) unknown();
  operands_used_ = std::max(operands_used_, index + 1);
  return statement_->operands[index];
}

std::span<const Operand> Lowering::elements(size_t index, size_t count) {
  const Operand& whole = operand(index);
  const auto list = whole.kind == Operand::List ? std::span(whole.items) : std::span(&whole, 1);
  if (list.size() != count) unknown();
  return list;
}

uint64_t Lowering::immediate(size_t index) {
  if (operand(index).kind != Operand::Integer) unknown();
  return operand(index).bits;
}

Reg Lowering::read(const Operand& operand, Type type) {
  uint64_t bits = operand.bits;
  switch (operand.kind) {
    case Operand::Integer:
      if (type.kind == Type::Float) unknown();
      return constant(type == kPredicate && bits ? ~0u : bits, type.is_wide());
    case Operand::Single:
      if (type == kF64) bits = std::bit_cast<uint64_t>(double{std::bit_cast<float>(static_cast<uint32_t>(bits))});
      return constant(bits, type.is_wide());
    case Operand::Double:
      if (type == kF32) bits = std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(bits)));
      return constant(bits, type.is_wide());
    case Operand::Name: break;
    default: unknown();
  }
  if (const Symbol symbol = find(operand.name); symbol.kind == Symbol::Memory && symbol.space != Space::Parameter) {
    return constant(symbol.value + bits, type.is_wide());
  }
  const Reg reg = find(operand, Symbol::Register).value;
  if (operand.negated) return compute(lanewise<uint32_t>([](uint32_t a) { return ~a; }), {reg});
  if (type.is_wide() && !is_wide_[reg]) unknown();
  return type.is_wide() ? reg : narrow(reg);
}

Reg Lowering::extend(Reg value, Type type) {
  if (type.bytes >= 4) return value;
  const auto through = []<typename T>(T) { return lanewise<T>([](T a) { return a; }); };
  if (type.kind == Type::Signed) return compute(type.bytes == 1 ? through(int8_t{}) : through(int16_t{}), {value});
  return compute(type.bytes == 1 ? through(uint8_t{}) : through(uint16_t{}), {value});
}

Reg Lowering::widen(Reg value, Type type) {
  if (is_wide_[value]) return value;
  return compute(type.kind == Type::Signed ? lanewise<int32_t>([](int32_t a) { return int64_t{a}; })
                                           : lanewise<uint32_t>([](uint32_t a) { return uint64_t{a}; }),
                 {value});
}

Reg Lowering::narrow(Reg value) {
  if (!is_wide_[value]) return value;
  return compute(lanewise<uint64_t>([](uint64_t a) { return static_cast<uint32_t>(a); }), {value});
}

void Lowering::write(const Operand& operand, Reg value, Type type) {
  if (operand.name == "_") return;
  const Reg reg = find(operand, Symbol::Register).value;
  if (is_wide_[reg]) value = widen(value, type);
  if (is_wide_[reg] != is_wide_[value]) unknown();
  if (value >= first_temporary_ && !code_.ops.empty()) {
    auto& results = code_.ops.back().out;
    if (const auto result = std::ranges::find(results, value); result != results.end()) {
      *result = reg;
      return;
    }
  }
  copy(reg, value);
}

void Lowering::copy(Reg to, Reg from) {
  const LaneFunction same = is_wide_[to] ? lanewise<uint64_t>([](uint64_t a) { return a; })
                                         : lanewise<uint32_t>([](uint32_t a) { return a; });
  emit({.wide = same.wide, .compute = same.compute, .out = {to}, .in = {from}});
}

void Lowering::set_address(Op& op, const Operand& address, Space space) {
  if (address.kind != Operand::Address) unknown();
  const Symbol symbol = address.name.empty() ? Symbol{.value = constant(0, true)} : find(address.name);
  op.offset = address.bits;
  if (symbol.kind == Symbol::Memory) {
    if (space != symbol.space && space != Space::Generic && space != Space::Parameter) unknown();
    op.space = symbol.space;
    op.in[0] = constant(symbol.value, op.space == Space::Global);
  } else {
    if (symbol.kind != Symbol::Register || space == Space::Parameter) unknown();
    op.space = space;
    op.in[0] = symbol.value;
  }
  op.wide = is_wide_[op.in[0]];
  if (!op.wide && (op.space == Space::Global || op.space == Space::Generic)) unknown();
}

Reg Lowering::temporary(bool wide) {
  is_wide_.push_back(wide);
  return is_wide_.size() - 1;
}

Reg Lowering::constant(uint64_t bits, bool wide) {
  Reg& reg = constants_[{bits, wide}];
  if (!reg) code_.constants.push_back({reg = temporary(wide), wide, bits});
  return reg;
}

Reg Lowering::compute(LaneFunction function, std::initializer_list<Reg> inputs, int rounding) {
  Op op{.wide = function.wide, .compute = function.compute, .rounding = rounding, .out = {temporary(function.wide)}};
  std::ranges::copy(inputs, op.in.begin());
  emit(op);
  return op.out[0];
}

void Lowering::emit(Op op) {
  op.guard = guard_;
  op.guard_negated = guard_ && statement_->guard->negated;
  op.line = statement_->line;
  code_.ops.push_back(op);
}

}  // namespace gpusim::ptx
