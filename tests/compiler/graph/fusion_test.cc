#include <gtest/gtest.h>

#include "arrays.h"
#include "compile.h"
#include "ir/builder.h"
#include "random_graph.h"

namespace preheat {
namespace {

using Names = std::vector<std::string>;

constexpr Target kCpu{.level = CpuLevel::x86_64_v3};
constexpr Target kCuda{.device = DeviceKind::cuda, .sm = 90};

class Fusion : public testing::Test {
 protected:
  NodeId weight(std::vector<int64_t> shape) { return b.weight(random_array(DType::f32, std::move(shape), random)); }
  NodeId add(NodeId x, NodeId y) { return b.scalar(Op::add, {x, y}); }
  NodeId relu(NodeId x) { return b.scalar(Op::max, {x, b.like(x, 0)}); }
  NodeId linear(NodeId x) { return add(b.matmul(x, weight({32, 32})), weight({32})); }

  NodeId softmax(NodeId x) {
    const std::vector<int> last = {b.rank(x) - 1};
    const NodeId powers = b.scalar(Op::exp, {b.scalar(Op::sub, {x, b.reduce(Op::max, x, last, true)})});
    return b.scalar(Op::div, {powers, b.reduce(Op::add, powers, last, true)});
  }

  NodeId layer_norm(NodeId x) {
    const auto mean = [&](NodeId y) {
      const NodeId sum = b.reduce(Op::add, y, {2}, true);
      return b.scalar(Op::div, {sum, b.like(sum, 32)});
    };
    const NodeId centred = b.scalar(Op::sub, {x, mean(x)});
    const NodeId variance = mean(b.scalar(Op::mul, {centred, centred}));
    const NodeId deviation = b.scalar(Op::sqrt, {add(variance, b.like(variance, 1e-5))});
    return add(b.scalar(Op::mul, {b.scalar(Op::div, {centred, deviation}), weight({32})}), weight({32}));
  }

  NodeId conv_norm(NodeId x) {
    const NodeId y = b.conv(x, weight({16, 16, 3, 3}), {8, 8}, {{.pad = 1}, {.pad = 1}}, 1);
    return add(b.scalar(Op::mul, {y, weight({16, 1, 1})}), weight({16, 1, 1}));
  }

  // The implementation of each launch.
  Names launches(NodeId output, const Target& target = kCpu) {
    Graph whole = graph;
    whole.outputs = {{"y", output}};
    compilation = compile(whole, {.target = target});
    Names names;
    for (const pb::Launch& launch : compilation.program.plan().launches()) {
      names.push_back(compilation.program.kernels(static_cast<int>(launch.kernel())).implementation());
    }
    return names;
  }

  std::mt19937 random;
  Graph graph;
  Builder b{graph};
  Expr batch = b.dim("batch", {1, 8});
  Expr seq = b.dim("seq", {1, 64});
  NodeId text = b.input("text", DType::f32, {batch, seq, 32});
  Compilation compilation;
};

TEST_F(Fusion, AnElementwiseChainIsOneKernel) {
  const NodeId shifted = add(b.scalar(Op::tanh, {text}), weight({32}));
  EXPECT_EQ(launches(b.scalar(Op::mul, {relu(shifted), shifted})), Names{"map"});
}

TEST_F(Fusion, SoftmaxAndLayerNormAreOneKernelEach) {
  for (const Target& target : {kCpu, kCuda}) {
    EXPECT_EQ(launches(softmax(text), target), Names{"row"});
    EXPECT_EQ(launches(layer_norm(text), target), Names{"row"});
  }
}

TEST_F(Fusion, BiasActivationAndResidualJoinAMatmul) {
  const NodeId hidden = linear(text);
  const NodeId gelu = b.scalar(Op::mul, {hidden, add(b.scalar(Op::erf, {hidden}), b.like(hidden, 1))});
  EXPECT_EQ(launches(layer_norm(add(linear(gelu), text))), (Names{"matmul", "matmul", "row"}));
}

TEST_F(Fusion, NormActivationAndResidualJoinAConvolution) {
  const NodeId image = b.input("image", DType::f32, {batch, 16, 8, 8});
  // The one copy brings the input into channels-last order.
  EXPECT_EQ(launches(relu(add(conv_norm(relu(conv_norm(image))), image))), (Names{"map", "conv", "conv"}));
}

TEST_F(Fusion, AttentionMovesNoHeads) {
  const auto heads = [&](std::vector<int> order) {
    return b.transpose(b.reshape(linear(text), {batch, seq, 4, 8}), order);
  };
  const NodeId queries = heads({0, 2, 1, 3});
  const NodeId scores = b.matmul(b.scalar(Op::mul, {queries, b.like(queries, 0.35)}), heads({0, 2, 3, 1}));
  const NodeId mixed = b.matmul(softmax(scores), heads({0, 2, 1, 3}));
  const NodeId joined = b.reshape(b.transpose(mixed, std::vector{0, 2, 1, 3}), {batch, seq, 32});
  const Names names = launches(linear(joined));
  EXPECT_EQ(std::ranges::count(names, "matmul"), 4);
  EXPECT_EQ(std::ranges::count(names, "attention"), 1);
  EXPECT_EQ(names.size(), 5);
}

TEST_F(Fusion, EqualLayersShareOneKernel) {
  EXPECT_EQ(launches(relu(linear(relu(linear(relu(linear(text))))))).size(), 3);
  EXPECT_EQ(compilation.sources.size(), 1);
}

TEST_F(Fusion, NewWeightValuesChangeNoSource) {
  launches(layer_norm(linear(text)));
  const std::vector<std::string> first = compilation.sources;
  launches(layer_norm(linear(text)));
  EXPECT_EQ(compilation.sources, first);
}

TEST_F(Fusion, ALongChainIsCutIntoKernelsOfBoundedSize) {
  NodeId x = text;
  for (int i = 0; i < 20000; ++i) x = b.scalar(Op::sin, {x});
  EXPECT_LT(launches(x).size(), 200);
  EXPECT_LE(compilation.sources.size(), 2);
}

// compile() verifies every graph, kernel and plan that it makes.
TEST(Compile, RandomGraphsGiveTheSameVerifiedProgramTwice) {
  for (unsigned seed = 0; seed < seed_count(100); ++seed) {
    SCOPED_TRACE(seed);
    const CompileOptions options{.target = seed % 2 == 0 ? kCpu : kCuda, .streams = 3};
    const Compilation first = compile(random_graph(seed), options);
    const Compilation second = compile(random_graph(seed), options);
    EXPECT_EQ(first.sources, second.sources);
    EXPECT_EQ(first.program.SerializeAsString(), second.program.SerializeAsString());
  }
}

}  // namespace
}  // namespace preheat
