#include "compile.h"

#include <algorithm>

#include "base/error.h"
#include "cpu/generator.h"
#include "cuda/generator.h"
#include "cuda/library_calls.h"
#include "ir/text.h"
#include "kernel/attention.h"
#include "kernel/host_kernels.h"
#include "kernel/levels.h"
#include "kernel/lower.h"
#include "kernel/sharing.h"
#include "kernel/updates.h"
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

KernelCode generate(Kernel& kernel, const Target& target, Precision precision, ScheduleChoice& choice) {
  const bool cuda = target.device == DeviceKind::cuda;
  if (!kernel.custom) {
    KernelCode code =
        cuda ? generate_cuda(kernel, precision, choice) : generate_cpu(kernel, target.level, precision, choice);
    code.implementation += choice.suffix();
    return code;
  }
  const CustomCall::Code& code = cuda ? kernel.custom->cuda : kernel.custom->cpu;
  if (code.source.empty()) {
    fail(ErrorKind::invalid, "the custom operator {} has no C source; add \"c\" to its spec, or build for cuda",
         quote(kernel.custom->name));
  }
  return {.source = code.source,
          .implementation = "custom " + kernel.custom->name,
          .grid = cuda ? std::vector<Expr>{code.tasks, 1, 1} : std::vector{code.tasks},
          .block_threads = code.block_threads};
}

ScheduleChoice choice_for(const std::string& key, const CompileOptions& options) {
  const auto found = options.schedules.find(key);
  return found == options.schedules.end() ? ScheduleChoice() : ScheduleChoice(found->second);
}

void add_to_tunable(Tunable& tunable, uint32_t kernel, const std::vector<std::string>& offered) {
  if (tunable.kernels.empty()) tunable.schedules = offered;
  std::erase_if(tunable.schedules, [&](const std::string& name) { return std::ranges::count(offered, name) == 0; });
  tunable.kernels.insert(kernel);
}

void add_with_its_kernels(ProgramBuilder& builder, LibraryCall& call, const Expr& condition) {
  const auto add_map = [&](Kernel& map) {
    ScheduleChoice none;
    KernelCode code = generate_cuda(map, call.precision, none);
    code.grid[0] *= condition;
    builder.add_launch(map, std::move(code), {}, false);
  };
  std::ranges::for_each(call.before, add_map);
  builder.add_library_call(call, condition);
  std::ranges::for_each(call.after, add_map);
}

// They stay among the kernels for as long as passes count who reads each value.
std::map<NodeId, Kernel> take_collectives(const Graph& graph, std::vector<Kernel>& kernels) {
  std::map<NodeId, Kernel> collectives;
  std::erase_if(kernels, [&](const Kernel& kernel) {
    return is_collective(graph[kernel.root].op) && collectives.emplace(kernel.root, kernel).second;
  });
  return collectives;
}

// The scheduler knows nothing of the host, and would move launches past its steps.
void schedule(pb::Program& program, const CompileOptions& options) {
  if (!program.plan().steps().empty() || !program.plan().segments().empty()) return use_one_stream(program);
  if (!program.groups().empty()) {
    fuse_collectives(program, options.bucket_bytes, options.bucket_ends);
    overlap_collectives(program, !options.keeps_order);
  }
  assign_streams(program, options.keeps_order ? 1 : options.streams);
}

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
  graph = optimize(std::move(graph), options.target.device,
                   [&](std::string_view pass, const Graph& result) { dumper.graph(pass, result); });

  const auto prepared = std::make_shared<Graph>(prepare_for_fusion(graph));
  dumper.graph("prepare-for-fusion", *prepared);
  const Placements placements = fuse(*prepared);

  std::vector<Kernel> kernels;
  for (NodeId id = 0; id < prepared->size(); ++id) {
    if (placements[id].storage == Storage::computed) kernels.push_back(lower(*prepared, placements, id));
  }
  fuse_attention(*prepared, placements, kernels, cuda ? kLargestCudaHead : INT64_MAX);
  fuse_updates(*prepared, kernels);
  keep_weights_quantised(*prepared, placements, kernels);
  std::map<NodeId, LibraryCall> calls;
  if (cuda && options.calls_cublaslt) calls = take_library_calls(*prepared, kernels, options.target, options.precision);
  const std::map<NodeId, Kernel> collectives = take_collectives(*prepared, kernels);
  const std::vector<std::vector<Expr>> arguments = share_kernels(kernels, static_cast<int>(prepared->dims.size()));
  const std::vector<bool> on_host = cuda ? find_host_kernels(*prepared, kernels) : std::vector<bool>(kernels.size());
  const Target host = {.level = options.host_level};

  ProgramBuilder builder(prepared, options.target);
  std::map<std::string, Tunable> tunables;
  std::string kernels_text;
  size_t next = 0;
  for (NodeId id = 0; id < prepared->size(); ++id) {
    if (next < kernels.size() && kernels[next].root == id) {
      Kernel& kernel = kernels[next];
      if (dumper.is_on()) kernels_text += to_text(kernel) + "\n";
      const std::string key = kernel.contraction && !on_host[next] ? tuning_key(kernel, options.precision) : "";
      ScheduleChoice choice = key.empty() ? ScheduleChoice() : choice_for(key, options);
      KernelCode code = generate(kernel, on_host[next] ? host : options.target, options.precision, choice);
      code.grid[0] *= (*prepared)[id].condition;
      const uint32_t index = builder.add_launch(kernel, std::move(code), arguments[next], on_host[next]);
      if (!key.empty() && !choice.offered().empty()) add_to_tunable(tunables[key], index, choice.offered());
      ++next;
    }
    if (calls.contains(id)) add_with_its_kernels(builder, calls.at(id), (*prepared)[id].condition);
    if (collectives.contains(id)) builder.add_collective(collectives.at(id));
    if (is_host_step((*prepared)[id].op)) builder.add_step(id);
  }
  dumper.text("kernels", kernels_text);

  Compilation compilation = std::move(builder).finish();
  compilation.tunables = std::move(tunables);
  if (std::ranges::count(on_host, true) > 0) {
    compilation.program.set_host_target(to_string(host));
    plan_segments(compilation.program);
  }
  schedule(compilation.program, options);
  plan_memory(compilation.program, cuda ? 256 : 64);
  verify_own_plan(compilation.program);
  for (int i = 0; dump && i < std::ssize(compilation.sources); ++i) {
    const pb::Kernel& kernel = compilation.program.kernels(i);
    dump(kernel.name() + (cuda && !kernel.on_host() ? ".cu" : ".c"), compilation.sources[i]);
  }
  return compilation;
}

}  // namespace preheat
