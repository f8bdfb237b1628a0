// What the translations of instructions share: the modifiers and operands of the current one, and the code so far.
#pragma once

#include <initializer_list>
#include <map>
#include <span>
#include <unordered_map>

#include "ptx/lanewise.h"
#include "ptx/syntax.h"

namespace gpusim::ptx {

class Lowering {
 public:
  Lowering(const Module& module, const std::map<std::string, uint64_t>& globals) : module_(module), globals_(globals) {}
  Code kernel(const Function& function);

  // A modifier that no translation takes makes the form unknown, so none is ignored by accident.
  std::string_view opcode() const { return opcode_; }
  bool take(std::string_view modifier);
  int take_one_of(std::initializer_list<std::string_view> modifiers);  // its position, or -1
  Type take_type();
  [[noreturn]] void unknown() const;

  size_t operand_count() const { return statement_->operands.size(); }
  const Operand& operand(size_t index);
  std::span<const Operand> elements(size_t index, size_t count);  // of a vector, or a lone operand if `count` is 1
  uint64_t immediate(size_t index);
  bool is_predicate(const Operand& operand) { return operand.kind == Operand::Name && find(operand.name).is_predicate; }

  // The bits above a narrow type are undefined after read(), and follow its sign after read_extended().
  Reg read(const Operand& operand, Type type);
  Reg read(size_t index, Type type) { return read(operand(index), type); }
  Reg read_extended(size_t index, Type type) { return extend(read(index, type), type); }
  Reg extend(Reg value, Type type);
  Reg widen(Reg value, Type type);
  Reg narrow(Reg value);
  void write(const Operand& operand, Reg value, Type type);
  void write(Reg value, Type type) { write(operand(0), value, type); }

  // Sets in[0], offset, wide and space.
  void set_address(Op& op, const Operand& address, Space space);

  Reg temporary(bool wide);
  Reg constant(uint64_t bits, bool wide = false);
  Reg compute(LaneFunction function, std::initializer_list<Reg> inputs, int rounding = 0);
  void emit(Op op);
  void copy(Reg to, Reg from);
  Reg carry() const { return carry_; }

 private:
  struct Symbol {
    enum Kind { Register, Memory, Label, BranchTargets } kind = Register;
    uint64_t value = 0;  // the register, the address, or an index into labels_
    Space space = Space::Generic;
    bool is_predicate = false;
    const Statement* targets = nullptr;
  };
  using Scope = std::unordered_map<std::string, Symbol>;

  void body(const Function& function, Scope parameters);
  void open_scope(std::span<const Statement> following);
  void declare(const Variable& variable, Scope& scope);
  Symbol find(const std::string& name);
  Symbol find(const Operand& operand, Symbol::Kind kind);
  void instruction(const Statement& statement);
  bool lower_control();
  void call();
  size_t new_label();

  const Module& module_;
  const std::map<std::string, uint64_t>& globals_;
  Code code_;
  std::vector<bool> is_wide_{false};
  std::map<std::pair<uint64_t, bool>, Reg> constants_;
  std::vector<size_t> labels_;
  Scope module_scope_;
  std::vector<Scope> scopes_;    // of the function being inlined
  std::vector<size_t> returns_;  // a label for each call in progress
  Reg carry_ = 0;

  const Statement* statement_ = nullptr;
  std::string_view opcode_;
  std::vector<std::string_view> modifiers_;
  size_t operands_used_ = 0;
  Reg guard_ = 0, first_temporary_ = 0;
};

// Each translates the current instruction and returns true, unless it belongs to another family.
bool lower_move(Lowering& l);
bool lower_conversion(Lowering& l);
bool lower_memory(Lowering& l);
bool lower_collective(Lowering& l);

// These are chosen by the instruction's type, and refuse what they do not know.
void lower_integer(Lowering& l, Type type);
void lower_float(Lowering& l, Type type);

// Shared by the families.
int take_rounding(Lowering& l);  // for fesetround, or -1 without a modifier
Reg flush_subnormal(Lowering& l, Reg value, Type type);
Reg saturate(Lowering& l, Reg value);
void write_comparison(Lowering& l, Reg result);

}  // namespace gpusim::ptx
