#include "kernel/line_printer.h"

#include "kernel/body_printer.h"

namespace preheat {
namespace {

// In the order of Op.
constexpr std::string_view kAlgorithms[] = {
#include "scan.h.inc"
    ,
#include "sort.h.inc"
    ,
#include "scatter.h.inc"
    ,
#include "suppress.h.inc"
};

}  // namespace

void print_line(SourceWriter& out, const Kernel& kernel, int threads) {
  const Line& line = *kernel.line;
  const DType dtype = kernel.parameters[line.accesses[1].parameter].dtype;
  out.line("#define THREADS {}", threads);
  out.line("#define MEMBER {}", threads == 1 ? "0" : "member");
  out.line("#define LENGTH ({})", index_text(line.along.extent));
  out.line("#define COUNT ({})", index_text(line.count));
  out.line("#define VALUE {}", register_type(dtype));
  if (kernel.parameters[0].updated) out.line("#define IN_PLACE");
  for (size_t i = 0; i < line.accesses.size(); ++i) {
    const Access& access = line.accesses[i];
    Step step = {.kind = Step::Kind::load, .dtype = kernel.parameters[access.parameter].dtype, .access = access};
    const int var = line.along.var + (line.op == Op::scatter && i >= 2 ? 1 : 0);
    out.line("#define {}(i{}) ({})",
             i == 0   ? "RESULT"
             : i == 1 ? "SOURCE"
                      : fmt::format("OPERAND_{}", i - 1),
             var, step_text(kernel, step, {}));
    step.kind = Step::Kind::store;
    if (i == 0)
      out.line("#define SET_RESULT(i{}, value) {}", var, step_text(kernel, step, std::vector<std::string>{"value"}));
  }
  if (line.op == Op::sort) {
    out.line("#define DESCENDING {}", line.combine == Op::max ? 1 : 0);
  } else if (line.combine == Op::select) {
    out.line("#define COMBINE(a, b) b");
  } else if (line.op != Op::suppress) {
    out.line("#define COMBINE(a, b) ({})",
             compute_text(line.combine, dtype, dtype, std::vector<std::string>{"a", "b"}));
    out.line("#define IDENTITY {}", constant_text(dtype, identity_of(line.combine, dtype)));
  }
  out.include(kAlgorithms[static_cast<int>(line.op) - static_cast<int>(Op::scan)]);
}

}  // namespace preheat
