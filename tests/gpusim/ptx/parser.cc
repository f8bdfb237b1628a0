#include <algorithm>
#include <bit>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "fault.h"
#include "ptx/syntax.h"

namespace gpusim::ptx {
namespace {

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '$' || c == '%' || c == '.';
}

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) { advance(); }

  Module module() {
    Module module;
    expect(".version");
    module.version = std::lround(std::bit_cast<double>(literal().bits) * 10);
    expect(".target");
    if (!token_.starts_with("sm_")) unexpected();
    module.target = std::atoi(word().c_str() + 3);
    expect(".address_size");
    expect("64");
    while (!token_.empty()) {
      const bool external = accept(".extern");
      if (!accept(".visible")) accept(".weak");
      if (token_ == ".entry" || token_ == ".func") {
        if (Function parsed = function(); !parsed.body.empty()) module.functions.push_back(std::move(parsed));
        continue;
      }
      for (Variable& variable : declaration()) {
        variable.external = external;
        module.variables.push_back(std::move(variable));
      }
    }
    return module;
  }

 private:
  Function function() {
    Function function{.is_kernel = word() == ".entry"};
    if (token_ == "(") function.results = parameters();
    function.name = word();
    if (token_ == "(") function.parameters = parameters();
    for (;;) {
      if (accept(".maxntid")) {
        function.max_threads = integer();
        while (accept(",")) function.max_threads *= integer();
      } else if (accept(".minnctapersm") || accept(".maxnreg")) {
        integer();
      } else {
        break;
      }
    }
    if (accept(";")) return function;
    if (token_ != "{") unexpected();
    int depth = 0;
    do {
      if (accept(".pragma")) {
        advance();
        expect(";");
        continue;
      }
      const Statement::Kind kind = function.body.emplace_back(statement()).kind;
      depth += (kind == Statement::Open) - (kind == Statement::Close);
    } while (depth > 0);
    return function;
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> list;
    expect("(");
    while (!accept(")")) {
      list.push_back(declarator(qualifiers()));
      accept(",");
    }
    return list;
  }

  Statement statement() {
    Statement statement{.line = line_};
    if (accept("{")) {
      statement.kind = Statement::Open;
    } else if (accept("}")) {
      statement.kind = Statement::Close;
    } else if (token_.starts_with('.')) {
      statement.kind = Statement::Declare;
      statement.variables = declaration();
    } else {
      if (accept("@")) statement.guard = operand();
      statement.name = word();
      if (accept(":")) {
        statement.kind = accept(".branchtargets") ? Statement::BranchTargets : Statement::Label;
      }
      if (statement.kind != Statement::Label) statement.operands = operands(";");
    }
    return statement;
  }

  std::vector<Variable> declaration() {
    const Variable common = qualifiers();
    std::vector<Variable> list;
    do list.push_back(declarator(common));
    while (accept(","));
    expect(";");
    return list;
  }

  Variable qualifiers() {
    // Inline assembly may run them together, as in ".reg.b32".
    Variable variable;
    bool is_pointer = false;  // then the space and the alignment that follow are the pointee's
    while (token_.starts_with('.')) {
      const std::string joined = word();
      for (size_t begin = 1, end; begin <= joined.size(); begin = end + 1) {
        end = std::min(joined.find('.', begin), joined.size());
        const std::string part = joined.substr(begin, end - begin);
        if (variable.space.empty()) {
          variable.space = part;
        } else if (const auto type = find_type(part)) {
          variable.type = *type;
        } else if (part == "align") {
          if (const uint64_t alignment = integer(); !is_pointer) variable.alignment = alignment;
        } else if (part == "ptr") {
          is_pointer = true;
        } else if (!is_pointer) {
          fail(CUDA_ERROR_INVALID_PTX, "PTX line {}: the simulator does not know the qualifier .{}", line_, part);
        }
      }
    }
    if (variable.space.empty()) unexpected();
    variable.alignment = std::max<uint32_t>(variable.alignment, variable.type.bytes);
    variable.bytes = variable.type.bytes;
    return variable;
  }

  Variable declarator(Variable variable) {
    variable.name = word();
    if (accept("<")) {
      variable.numbered = integer();
      expect(">");
    }
    while (accept("[")) {
      variable.bytes *= token_ == "]" ? 0 : integer();
      expect("]");
    }
    if (accept("=")) {
      const bool braced = accept("{");
      do {
        const uint64_t bits = literal().bits;
        for (int i = 0; i < variable.type.bytes; ++i) variable.initial.push_back(bits >> (8 * i));
      } while (braced && accept(","));
      if (braced) expect("}");
      if (variable.initial.size() > variable.bytes) unexpected();
    }
    return variable;
  }

  std::vector<Operand> operands(std::string_view closer) {
    std::vector<Operand> list;
    while (!accept(closer)) {
      if (!list.empty()) expect(",");
      list.push_back(operand());
    }
    return list;
  }

  Operand operand() {
    if (accept("{")) return {.kind = Operand::List, .items = operands("}")};
    if (accept("(")) return {.kind = Operand::List, .items = operands(")")};
    if (accept("[")) {
      Operand address = operand();
      address.kind = Operand::Address;
      expect("]");
      return address;
    }
    if (token_ == "-" || at_number()) return literal();
    Operand named{.negated = accept("!")};
    named.name = word();
    if (accept("+") || token_ == "-") named.bits = integer();
    if (accept("|")) return {.kind = Operand::List, .items = {named, operand()}};
    return named;
  }

  Operand literal() {
    const bool negative = accept("-");
    if (!at_number()) unexpected();
    const std::string text = word();
    const int prefix = std::tolower(text[1]);
    char* end = nullptr;
    Operand value{.kind = Operand::Integer};
    if (text[0] == '0' && (prefix == 'f' || prefix == 'd')) {
      value = {.kind = prefix == 'f' ? Operand::Single : Operand::Double,
               .bits = std::strtoull(text.c_str() + 2, &end, 16)};
    } else if (text.find('.') != std::string::npos) {
      value = {.kind = Operand::Double, .bits = std::bit_cast<uint64_t>(std::strtod(text.c_str(), &end))};
    } else {
      value.bits = std::strtoull(text.c_str(), &end, 0);
      end += *end == 'U';
    }
    if (*end) fail(CUDA_ERROR_INVALID_PTX, "PTX line {}: the simulator cannot read the number {}", line_, text);
    if (negative && value.kind == Operand::Integer) value.bits = -value.bits;
    if (negative && value.kind != Operand::Integer) value.bits ^= 1ull << (value.kind == Operand::Single ? 31 : 63);
    return value;
  }

  uint64_t integer() {
    const Operand value = literal();
    if (value.kind != Operand::Integer) unexpected();
    return value.bits;
  }

  std::string word() {
    if (token_.empty() || !is_word_character(token_[0])) unexpected();
    std::string text(token_);
    advance();
    return text;
  }

  bool at_number() const { return !token_.empty() && std::isdigit(static_cast<unsigned char>(token_[0])); }

  bool accept(std::string_view token) {
    if (token_ != token) return false;
    advance();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) unexpected();
  }

  [[noreturn]] void unexpected() const {
    fail(CUDA_ERROR_INVALID_PTX, "PTX line {}: the simulator did not expect '{}'", line_, token_);
  }

  void advance() {
    for (;;) {
      if (rest_.starts_with("//")) {
        consume(length_through("\n"));
      } else if (rest_.starts_with("/*")) {
        consume(length_through("*/"));
      } else if (!rest_.empty() && std::isspace(static_cast<unsigned char>(rest_[0]))) {
        consume(1);
      } else {
        break;
      }
    }
    size_t length = 0;
    while (length < rest_.size()) {
      if (rest_.substr(length, 2) == "::") {
        length += 2;
      } else if (is_word_character(rest_[length])) {
        ++length;
      } else {
        break;
      }
    }
    token_ = consume(rest_.starts_with('"') ? length_through("\"") : std::max<size_t>(length, 1));
  }

  size_t length_through(std::string_view closer) const {
    return std::min(rest_.find(closer, 1), rest_.size()) + closer.size();
  }

  std::string_view consume(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    line_ += std::ranges::count(taken, '\n');
    return taken;
  }

  std::string_view rest_, token_;
  uint32_t line_ = 1;
};

}  // namespace

std::optional<Type> find_type(std::string_view name) {
  if (name == "pred") return kPredicate;
  if (name == "bf16") return kBF16;
  if (name == "tf32") return kTf32;
  const size_t kind = name.empty() ? name.npos : std::string_view("busf").find(name[0]);
  if (kind == name.npos) return std::nullopt;
  uint8_t bytes = 1;
  for (std::string_view bits : {"8", "16", "32", "64"}) {
    if (name.substr(1) == bits) return Type{static_cast<Type::Kind>(kind), bytes};
    bytes *= 2;
  }
  return std::nullopt;
}

Module parse(std::string_view text) { return Parser(text).module(); }

}  // namespace gpusim::ptx
