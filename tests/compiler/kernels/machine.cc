#include "machine.h"

#include <algorithm>

#include "arrays.h"
#include "compile.h"
#include "cuda/gpu.h"
#include "ir/interpreter.h"
#include "loader/model.h"
#include "toolchain/assemble.h"

namespace preheat {

void OnMachine::SetUp() {
  if (GetParam() != "cuda") {
    target_ = parse_target("cpu:" + GetParam());
    return;
  }
  const std::optional<Gpu> gpu = find_gpu(0);
  if (!gpu) GTEST_SKIP() << "there is no GPU, and the simulator is not on LD_LIBRARY_PATH";
  target_ = {.device = DeviceKind::cuda, .sm = gpu->sm};
}

std::vector<std::vector<Array>> OnMachine::run(const Graph& graph, const std::vector<Inputs>& calls,
                                               Precision precision) {
  const bool cuda = target_.device == DeviceKind::cuda;
  Compilation compilation = compile(graph, {.target = target_, .precision = precision, .streams = cuda ? 4 : 1});
  Target runnable = target_;
  if (!cuda && !runs_on(target_.level, host_cpu_level())) runnable.level = host_cpu_level();
  compilation.program.set_target(to_string(runnable));
  Context context(load_image(assemble(std::move(compilation), *open_toolchain(runnable))), {.threads = 2});

  std::vector<std::vector<Array>> results;
  for (const Inputs& inputs : calls) {
    std::vector<TensorView> views;
    for (size_t i = 0; i < inputs.size(); ++i) {
      views.push_back({graph.inputs[i].name, inputs[i].dtype, inputs[i].shape, inputs[i].bytes.view.data()});
    }
    std::vector<Array>& outputs = results.emplace_back();
    for (const TensorView& view : context.run(views)) {
      Array& output = outputs.emplace_back(Array{view.dtype, view.shape});
      output.bytes = Bytes::own(std::string(static_cast<const char*>(view.data), output.size() * size_of(view.dtype)));
    }
  }
  return results;
}

void OnMachine::expect_like_interpreter(const Graph& graph, const std::vector<Inputs>& calls, double tolerance,
                                        Precision precision) {
  const std::vector<std::vector<Array>> results = run(graph, calls, precision);
  for (size_t call = 0; call < calls.size(); ++call) {
    EXPECT_EQ(find_difference(interpret(graph, calls[call]), results[call], tolerance), "") << "in call " << call;
  }
}

void OnMachine::expect_like_interpreter_at(const Graph& graph, const std::vector<std::vector<int64_t>>& dims,
                                           double tolerance, Precision precision) {
  std::mt19937 random(1);
  std::vector<Inputs> calls;
  calls.reserve(dims.size());
  for (const std::vector<int64_t>& values : dims) calls.push_back(random_inputs(graph, values, random));
  expect_like_interpreter(graph, calls, tolerance, precision);
}

INSTANTIATE_TEST_SUITE_P(, OnMachine, testing::Values("x86-64-v2", "x86-64-v3", "x86-64-v4", "cuda"),
                         [](const testing::TestParamInfo<std::string>& info) {
                           std::string name = info.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

}  // namespace preheat
