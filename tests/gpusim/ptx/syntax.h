// PTX as it is written. The parser knows declarations and the shapes of operands, and no instruction.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpusim::ptx {

struct Type {
  enum Kind : uint8_t { Bits, Unsigned, Signed, Float, BFloat, Tf32, Predicate };
  Kind kind = Bits;
  uint8_t bytes = 4;

  bool operator==(const Type&) const = default;
  bool is_integer() const { return kind <= Signed; }
  bool is_wide() const { return bytes == 8; }
};

inline constexpr Type kU16{Type::Unsigned, 2}, kU32{Type::Unsigned, 4}, kU64{Type::Unsigned, 8}, kS32{Type::Signed, 4},
    kF16{Type::Float, 2}, kBF16{Type::BFloat, 2}, kF32{Type::Float, 4}, kF64{Type::Float, 8}, kTf32{Type::Tf32, 4},
    kPredicate{Type::Predicate, 4};

// From a name without its dot, such as "u32".
std::optional<Type> find_type(std::string_view name);

struct Operand {
  enum Kind : uint8_t { Name, Integer, Single, Double, Address, List };
  Kind kind = Name;
  bool negated = false;
  std::string name;
  uint64_t bits = 0;           // a literal, or the offset from `name`
  std::vector<Operand> items;  // {a, b}, (a, b) or a|b
};

struct Variable {
  std::string space;  // "reg", "param", "local", "shared", "global" or "const"
  std::string name;
  Type type;
  uint32_t alignment = 1;
  uint64_t bytes = 0;
  uint32_t numbered = 0;  // %r<3> declares %r0, %r1 and %r2
  bool external = false;
  std::vector<uint8_t> initial;
};

struct Statement {
  enum Kind : uint8_t { Instruction, Label, BranchTargets, Declare, Open, Close };
  Kind kind = Instruction;
  uint32_t line = 0;
  std::string name;  // the opcode with its modifiers, or the label
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  std::vector<Variable> variables;
};

struct Function {
  std::string name;
  bool is_kernel = false;
  uint32_t max_threads = 0;  // 0 without launch bounds
  std::vector<Variable> results, parameters;
  std::vector<Statement> body;  // from its Open to its Close
};

struct Module {
  int version = 0;  // 90 for PTX 9.0
  int target = 0;   // 80 for sm_80
  std::vector<Variable> variables;
  std::vector<Function> functions;
};

Module parse(std::string_view text);

}  // namespace gpusim::ptx
