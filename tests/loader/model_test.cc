// What every device must do alike, and how inputs are refused.
#include <cstring>
#include <thread>

#include "cuda/gpu.h"
#include "loader/signature.h"
#include "tiny_programs.h"

namespace preheat {
namespace {

class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (device() == "cuda" && !find_gpu(0)) GTEST_SKIP() << "there is no GPU, and the simulator is not on the path";
  }

  static std::string device() { return GetParam().substr(0, GetParam().find('_')); }
  static Model load() { return load_image(branching_image(device())); }
  static ContextOptions options() { return {.threads = 3, .use_graph = GetParam() == "cuda_graph"}; }
};

INSTANTIATE_TEST_SUITE_P(, OnEachDevice, testing::Values("cpu", "cuda_graph", "cuda_streams"),
                         [](const auto& info) { return info.param; });

TEST_P(OnEachDevice, OneContextServesEverySizeAndOutlivesItsModel) {
  Context context(load(), options());
  int seed = 0;
  for (const int64_t rows : {1, 64, 64, 9, 0, 9, 1, 2, 0, 0, 33, 64}) {
    const Sample sample(rows, ++seed);
    EXPECT_TRUE(sample.matches(context.run(sample.inputs()))) << rows;
  }
}

TEST_P(OnEachDevice, ThreadsShareAModel) {
  const Model model = load();
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&, thread] {
      Context context(model, options());
      for (int round = 0; round < 20; ++round) {
        const Sample sample((round * 13 + thread) % 65, thread);
        EXPECT_TRUE(sample.matches(context.run(sample.inputs())));
      }
    });
  }
}

TEST_P(OnEachDevice, AnInputMayBeUnalignedOrTheLastOutput) {
  ProgramImage image = branching_image(device());
  // The last kernel now reads x, after y has been written.
  image.program.mutable_plan()->mutable_launches(3)->set_buffers(0, 0);
  Context context(load_image(image), options());
  const Sample sample(40, 0);
  std::vector<char> unaligned(1 + sample.z.size() * sizeof(float));
  std::memcpy(&unaligned[1], sample.z.data(), unaligned.size() - 1);
  std::vector<TensorView> inputs = sample.inputs();
  inputs[0].data = &unaligned[1];

  const auto* y = static_cast<const float*>(context.run(inputs)[0].data);
  EXPECT_EQ(y[5], (sample.x[5] + 2) * sample.z[5] * sample.z[5]);
  const std::vector<float> old_tail(y + 4, y + sample.x.size());
  inputs[1].data = y;
  const auto* tail = static_cast<const float*>(context.run(inputs)[1].data);
  EXPECT_EQ(std::vector(tail, tail + old_tail.size()), old_tail);
}

TEST_P(OnEachDevice, AProgramMayHaveNothingToDo) {
  Sketch s(explicit_target(device()));
  s.output("y", {s.constant(0)}, 0);
  Context context(load_image({s.program}), options());
  EXPECT_EQ(context.run({})[0].shape, std::vector<int64_t>{0});
}

TEST(Signature, NamesDimsAndFormulas) {
  const Model model = load_image(branching_image("cpu"));
  EXPECT_EQ(model.target(), explicit_target("cpu"));
  EXPECT_EQ(shape_text(model.inputs()[0].shape), "[n, 4]");
  EXPECT_EQ(model.inputs()[0].shape[0].range, (Range{0, 64}));
  EXPECT_EQ(model.inputs()[0].shape[1].name, "");
  EXPECT_EQ(shape_text(model.outputs()[1].shape), "[n - min(n, 1), 4]");
}

TEST(Binding, EachWrongInputIsNamedAndLeavesTheContextUsable) {
  Context context(load_image(branching_image("cpu")));
  const Sample sample(3, 0);
  const TensorView z = sample.inputs()[0];
  const auto x = [&](std::vector<int64_t> shape) { return TensorView{"x", DType::f32, std::move(shape), z.data}; };
  const std::pair<std::vector<TensorView>, const char*> cases[] = {
      {{z, {"w\n"}}, "the model has no input 'w\\x0a'; it takes 'x', 'z'"},
      {{z}, "input 'x' is missing; give it as f32 [n, 4]"},
      {{z, z}, "input 'z' is given twice"},
      {{z, {"x", DType::f64}}, "input 'x' is f64, and the model expects f32; convert it to f32"},
      {{z, x({12})}, "input 'x' has shape [12], and the model expects [n, 4]; reshape it from rank 1 to rank 2"},
      {{z, x({100, 3})}, "input 'x' has shape [100, 3], and the program expects [n, 4]; give axis 1 size 4"},
      {{z, x({65, 4})}, "so n is 65, and the program accepts 0..64; build it with --dim n=0..65"},
      {{z, x({-1, 4})}, "negative size"},
      {{z, x({2, 4})}, "dim 'n' is 2 in axis 0 of input 'x' and 3 in axis 0 of input 'z'; make them equal"},
      {{z, {"x", DType::f32, {3, 4}}}, "input 'x' has no data"},
  };
  for (const auto& [inputs, message] : cases) {
    EXPECT_TRUE(refuses(ErrorKind::invalid, message, [&] { context.run(inputs); }));
    EXPECT_TRUE(sample.matches(context.run(sample.inputs())));
  }
}

TEST(Binding, FormulasChecksAndCapacitiesAreEnforced) {
  Sketch s(explicit_target("cpu"));
  const uint32_t n = s.dim("n", 1, 8);
  s.input("x", {n}, 28);
  s.input("longer", {s.expr(pb::Expr::ADD, n, s.constant(1))}, 0);
  pb::Check& check = *s.program.add_checks();
  check.set_value_expr(s.expr(pb::Expr::ADD, n, s.constant(-3)));
  check.set_message("the window must fit");
  const Model model = load_image({s.program});
  Context context(model);
  const float data[9] = {};
  const auto run = [&](int64_t a, int64_t b) {
    context.run({{{"x", DType::f32, {a}, data}, {"longer", DType::f32, {b}, data}}});
  };
  run(3, 4);
  EXPECT_TRUE(refuses(ErrorKind::invalid, "expects [n + 1]; give axis 0 size 4 with n=3", [&] { run(3, 3); }));
  EXPECT_TRUE(refuses(ErrorKind::invalid, "cannot run with n=2: the window must fit", [&] { run(2, 3); }));
  EXPECT_TRUE(refuses(ErrorKind::corrupt, "'x' does not fit in its buffer", [&] { run(8, 9); }));
  EXPECT_TRUE(refuses(ErrorKind::invalid, "-1 threads", [&] { const Context refused(model, {.threads = -1}); }));
}

}  // namespace
}  // namespace preheat
