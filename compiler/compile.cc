#include "compile.h"

#include "base/error.h"
#include "cpu/generator.h"
#include "cuda/generator.h"
#include "ir/text.h"
#include "kernel/lower.h"
#include "kernel/sharing.h"
#include "passes/passes.h"
#include "plan/plan.h"
#include "program_builder.h"

namespace preheat {
namespace {

// Numbers the files in the order in which they are made, and makes no text that nobody asked for.
class Dumper {
 public:
  explicit Dumper(const DumpFunction& dump) : dump_(dump) {}

  bool is_on() const { return dump_ != nullptr; }

  void text(std::string_view step, const std::string& text) {
    if (is_on()) dump_(fmt::format("{:02}-{}.txt", count_++, step), text);
  }

  void graph(std::string_view step, const Graph& graph) {
    if (is_on()) text(step, to_text(graph));
  }

 private:
  const DumpFunction& dump_;
  int count_ = 0;
};

// A stored plan that is wrong is damaged; one that was just made is our mistake.
void verify_own_plan(const pb::Program& program) {
  try {
    verify_plan(program);
  } catch (const Error& error) {
    fail_internal(error.what());
  }
}

}  // namespace

Compilation compile(Graph graph, const CompileOptions& options, const DumpFunction& dump) {
  const bool cuda = options.target.device == DeviceKind::cuda;
  Dumper dumper(dump);
  dumper.graph("import", graph);
  graph = optimize(std::move(graph), [&](std::string_view pass, const Graph& result) { dumper.graph(pass, result); });

  const auto prepared = std::make_shared<const Graph>(prepare_for_fusion(graph));
  dumper.graph("prepare-for-fusion", *prepared);
  const Placements placements = fuse(*prepared);

  ProgramBuilder builder(prepared, options.target);
  std::vector<Kernel> kernels;
  for (NodeId id = 0; id < prepared->size(); ++id) {
    if (placements[id].storage == Storage::computed) kernels.push_back(lower(*prepared, placements, id));
  }
  const std::vector<std::vector<Expr>> arguments = share_kernels(kernels, static_cast<int>(prepared->dims.size()));

  std::string kernels_text;
  for (size_t i = 0; i < kernels.size(); ++i) {
    Kernel& kernel = kernels[i];
    if (dumper.is_on()) kernels_text += to_text(kernel) + "\n";
    KernelCode code =
        cuda ? generate_cuda(kernel, options.precision) : generate_cpu(kernel, options.target.level, options.precision);
    code.grid[0] *= (*prepared)[kernel.parameters[0].node].condition;
    builder.add_launch(kernel, std::move(code), arguments[i]);
  }
  dumper.text("kernels", kernels_text);

  Compilation compilation = std::move(builder).finish();
  // The scheduler knows nothing of stages, and would move launches between them.
  assign_streams(compilation.program, compilation.program.plan().measures().empty() ? options.streams : 1);
  plan_memory(compilation.program, cuda ? 256 : 64);
  verify_own_plan(compilation.program);
  for (int i = 0; dump && i < compilation.program.kernels_size(); ++i) {
    dump(compilation.program.kernels(i).name() + (cuda ? ".cu" : ".c"), compilation.sources[i]);
  }
  return compilation;
}

}  // namespace preheat
