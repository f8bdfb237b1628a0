#include "passes/passes.h"

#include <gtest/gtest.h>

#include "arrays.h"
#include "base/error.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "random_graph.h"

namespace preheat {
namespace {

void expect_same_results(const Graph& before, const Graph& after, unsigned seed = 0) {
  std::mt19937 random(seed);
  const std::vector<Array> inputs = random_inputs(before, random_dims(before, random), random);
  EXPECT_EQ(find_difference(interpret(before, inputs), interpret(after, inputs), 1e-5), "") << "seed " << seed;
}

void expect_optimized(std::string_view text, std::string_view expected) {
  const Graph graph = parse_graph(text);
  const Graph optimized = optimize(graph, DeviceKind::cuda);
  EXPECT_EQ(to_text(optimized), to_text(parse_graph(expected)));
  expect_same_results(graph, optimized);
}

void expect_unchanged(std::string_view text) { expect_optimized(text, text); }

TEST(Text, PrintedGraphsParseBackToThemselves) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    const std::string text = to_text(random_graph(seed));
    EXPECT_EQ(to_text(parse_graph(text)), text);
  }
}

TEST(Verifier, NamesTheNodeAndTheCulprit) {
  const Graph graph = parse_graph(R"(
    %x = input f32[4] 'x'
    %y = input f32[1] 'y'
    %z = add f32[4] %x %y
    output 'z' %z)");
  try {
    verify_graph(graph, "a-pass");
    FAIL() << "an implicit broadcast was accepted";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("after a-pass, %2 (add) differs in shape"), std::string::npos)
        << error.what();
  }
}

TEST(Passes, TransposesAndReshapesCancelAcrossScalarPrimitives) {
  expect_optimized(R"(
    dim n 1..8
    %x = input f32[n, 6] 'x'
    %a = view f32[3, n, 2] %x index(i1, i0*2 + i2)
    %b = exp f32[3, n, 2] %a
    %c = view f32[n, 6] %b index(i1 / 2, i0, i1 % 2)
    output 'y' %c)",
                   R"(
    dim n 1..8
    %x = input f32[n, 6] 'x'
    %b = exp f32[n, 6] %x
    output 'y' %b)");
}

TEST(Passes, WideningCastsCancel) {
  expect_optimized(R"(
    %x = input f16[4] 'x'
    %a = cast f32[4] %x
    %b = cast f16[4] %a
    output 'y' %b)",
                   R"(
    %x = input f16[4] 'x'
    output 'y' %x)");
}

TEST(Passes, CastsThatRoundOrSaturateStay) {
  expect_unchanged(R"(
    %x = input f32[4] 'x'
    %i = input i16[4] 'i'
    %a = cast f16[4] %x
    %b = cast f32[4] %a
    %c = cast f32[4] %i
    %d = cast u8[4] %c
    output 'y' %b
    output 'z' %d)");
}

TEST(Passes, ConstantsFoldAndNeutralOperandsGo) {
  expect_optimized(R"(
    %x = input i64[3] 'x'
    %a = table i64[3] values(4, 9, 5)
    %b = table i64[3] values(3, 8, 4)
    %one = sub i64[3] %a %b
    %sum = add i64[3] %a %b
    %c = mul i64[3] %one %x
    %d = add i64[3] %c %sum
    output 'y' %d)",
                   R"(
    %x = input i64[3] 'x'
    %sum = table i64[3] values(7, 17, 9)
    %d = add i64[3] %x %sum
    output 'y' %d)");
}

TEST(Passes, IdentitiesThatFailForNanOrNegativeZeroAreNotUsed) {
  expect_unchanged(R"(
    %x = input f32[3] 'x'
    %zero = splat f32[3] value(0)
    %a = mul f32[3] %x %zero
    %b = add f32[3] %x %zero
    %c = sub f32[3] %x %x
    output 'a' %a
    output 'b' %b
    output 'c' %c)");
}

TEST(Passes, CommonSubexpressionsMergeAndDeadCodeGoes) {
  expect_optimized(R"(
    %x = input f32[3] 'x'
    %y = input f32[3] 'y'
    %dead = exp f32[3] %x
    %a = add f32[3] %x %y
    %b = add f32[3] %y %x
    %c = mul f32[3] %a %b
    output 'z' %c)",
                   R"(
    %x = input f32[3] 'x'
    %y = input f32[3] 'y'
    %a = add f32[3] %x %y
    %c = mul f32[3] %a %a
    output 'z' %c)");
}

TEST(Passes, EqualWeightsAreNotMerged) {
  Graph graph = parse_graph(R"(
    %x = input f32[3] 'x'
    %v = weight f32[3]
    %w = weight f32[3]
    %a = add f32[3] %x %v
    %b = add f32[3] %a %w
    output 'y' %b)");
  graph.nodes[2].data = graph.nodes[1].data;
  EXPECT_EQ(to_text(optimize(graph, DeviceKind::cuda)), to_text(graph));
}

TEST(Passes, GatherAtKnownPositionsIsAView) {
  expect_optimized(R"(
    %x = input f32[8] 'x'
    %p = table i64[3] values(1, 3, 5)
    %g = gather f32[3] %x %p index(0) axes(0)
    output 'y' %g)",
                   R"(
    %x = input f32[8] 'x'
    %g = view f32[3] %x index(i0*2 + 1)
    output 'y' %g)");
}

TEST(Passes, BatchNormFoldsIntoTheFilters) {
  expect_optimized(R"(
    %x = input f32[1, 16, 5] 'x'
    %w = weight f32[4, 16, 3]
    %scale = weight f32[4]
    %shift = weight f32[4]
    %c = conv f32[1, 4, 3] %x %w window(1, 1, 0)
    %s = view f32[1, 4, 3] %scale index(i1)
    %m = mul f32[1, 4, 3] %c %s
    %t = view f32[1, 4, 3] %shift index(i1)
    %y = add f32[1, 4, 3] %m %t
    output 'y' %y)",
                   R"(
    %x = input f32[1, 16, 5] 'x'
    %w = weight f32[4, 16, 3]
    %scale = weight f32[4]
    %shift = weight f32[4]
    %s = view f32[4, 16, 3] %scale index(i0)
    %folded = mul f32[4, 16, 3] %w %s
    %c = conv f32[1, 4, 3] %x %folded window(1, 1, 0)
    %t = view f32[1, 4, 3] %shift index(i1)
    %y = add f32[1, 4, 3] %c %t
    output 'y' %y)");
}

TEST(Passes, RandomGraphsKeepTheirMeaning) {
  for (unsigned seed = 0; seed < seed_count(200); ++seed) {
    const Graph graph = random_graph(seed);
    expect_same_results(graph, optimize(graph, DeviceKind::cuda), seed);
  }
}

}  // namespace
}  // namespace preheat
