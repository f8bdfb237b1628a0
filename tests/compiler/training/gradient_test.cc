// Every rule against central differences, in f64.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "arrays.h"
#include "ir/builder.h"
#include "ir/interpreter.h"

#include "lessons.h"
#include "random_graph.h"
#include "sketch.h"

namespace preheat::training {
namespace {

using parallel::from_text;
using parallel::Specimen;

double loss_after_moving(Graph graph, NodeId weight, const Array& direction, double distance,
                         std::span<const Array> inputs) {
  const Array& values = *graph[weight].data;
  std::vector<Scalar> moved;
  for (int64_t i = 0; i < values.size(); ++i)
    moved.push_back(Scalar::from_real(values.at(i).real() + direction.at(i).real() * distance));
  graph.nodes[weight].data = std::make_shared<const Array>(Array::from_scalars(DType::f64, values.shape, moved));
  return interpret(graph, inputs).back().at(0).real();
}

// Along a random direction in each weight.
testing::AssertionResult agrees_with_differences(const Specimen& lesson, const std::vector<int64_t>& dims = {}) {
  constexpr double kDistance = 1e-6;
  std::mt19937 random(2);
  const std::vector<Array> inputs = random_inputs(lesson.graph, dims, random);
  const Results results = take_step(step_of(lesson), inputs)[0];
  for (const auto& [name, weight, trained] : lesson.names.initializers) {
    const Array direction = random_array(DType::f64, lesson.graph[weight].data->shape, random);
    const auto gradient = results.find("optimizer.momentum." + name);
    double slope = 0;
    for (int64_t i = 0; gradient != results.end() && i < direction.size(); ++i)
      slope += gradient->second.at(i).real() * direction.at(i).real();
    const double measured = (loss_after_moving(lesson.graph, weight, direction, kDistance, inputs) -
                             loss_after_moving(lesson.graph, weight, direction, -kDistance, inputs)) /
                            (2 * kDistance);
    if (!(std::abs(slope - measured) <= 1e-7 + 1e-5 * std::abs(measured)))
      return testing::AssertionFailure() << name << " has the slope " << measured << ", not " << slope;
  }
  return testing::AssertionSuccess();
}

// Over two weights of [3, 4], of which %p is made positive. The last line is %y.
Specimen formula(const std::string& lines) {
  return lesson_from(
      from_text("%a = weight f32[3, 4]\n%b = weight f32[3, 4]\n%p = exp f32[3, 4] %a\n" + lines + "\noutput 'y' %y"));
}

TEST(Gradient, OfEachScalarPrimitive) {
  for (const std::string op : {"neg", "abs", "exp", "erf", "tanh", "sin", "cos", "cast", "copy"})
    EXPECT_TRUE(agrees_with_differences(formula("%y = " + op + " f32[3, 4] %b"))) << op;
  for (const std::string op : {"log", "sqrt"})
    EXPECT_TRUE(agrees_with_differences(formula("%y = " + op + " f32[3, 4] %p"))) << op;
  for (const std::string op : {"add", "sub", "mul", "div", "rem", "pow"})
    EXPECT_TRUE(agrees_with_differences(formula("%y = " + op + " f32[3, 4] %p %b"))) << op;
  for (const std::string op : {"min", "max"}) {
    EXPECT_TRUE(agrees_with_differences(formula("%y = " + op + " f32[3, 4] %a %b"))) << op;
    EXPECT_TRUE(agrees_with_differences(formula("%y = " + op + " f32[3, 4] %a %a"))) << op;
  }
  for (const std::string op : {"floor", "ceil", "round"})
    EXPECT_TRUE(agrees_with_differences(formula("%r = " + op + " f32[3, 4] %p\n%y = mul f32[3, 4] %r %a"))) << op;
  EXPECT_TRUE(agrees_with_differences(formula("%c = less bool[3, 4] %a %b\n%y = select f32[3, 4] %c %p %b")));
}

TEST(Gradient, IsNotSpoiltByTheSideOfASelectThatIsNotTaken) {
  EXPECT_TRUE(agrees_with_differences(formula(R"(
    %0 = splat f32[3, 4] value(0)
    %c = less bool[3, 4] %0 %b
    %r = sqrt f32[3, 4] %b
    %y = select f32[3, 4] %c %r %b)")));
}

TEST(Gradient, OfEachReductionAndScan) {
  for (const std::string combine : {"add", "mul", "min", "max"}) {
    EXPECT_TRUE(agrees_with_differences(formula("%y = reduce f32[3] %a axes(1) combine(" + combine + ")"))) << combine;
    // Rows with no zero, with one and with two.
    EXPECT_TRUE(
        agrees_with_differences(formula("%z = view f32[3, 4] %a index(i0, i1) guards(i1 - i0) value(0)\n"
                                        "%y = reduce f32[3] %z axes(1) combine(" +
                                        combine + ")")))
        << combine;
  }
  EXPECT_TRUE(agrees_with_differences(formula("%y = scan f32[3, 4] %a axes(1) combine(add)")));
}

TEST(Gradient, OfConcatGatherAndScatter) {
  EXPECT_TRUE(agrees_with_differences(formula("%y = concat f32[3, 12] %a %b %a axes(1)")));
  const std::string positions = "%i = table i64[3, 4] values(0, 2, 2, -1, 1, 1, 1, 1, 9, -9, 0, 3)\n";
  for (const std::string last :
       {"gather f32[3, 4] %a %i index(0, i1) axes(0)", "gather f32[3, 4] %a %i index(i0, 0) axes(1)",
        "gather f32[3, 4] %a %i %i index(0, 0) axes(0, 1)", "gather f32[3, 4] %a %i index(0, i0) axes(0)",
        "scatter f32[3, 4] %a %i %b axes(1) combine(add)", "scatter f32[3, 4] %a %i %b axes(1) combine(select)"}) {
    EXPECT_TRUE(agrees_with_differences(formula(positions + "%y = " + last))) << last;
  }
}

TEST(Gradient, OfMatmulsWhoseOperandsRepeatOrLieTransposed) {
  for (const std::string left : {"f32[2, 5, 3, 4] %a index(i2, i3)", "f32[2, 5, 3, 4] %x index(i0, i1, i2, i3)",
                                 "f32[2, 5, 3, 4] %x index(0, i1, i2, i3)"}) {
    for (const std::string right : {"%b index(i3, i2)", "%x index(i0, 0, i3, i2)", "%x index(i0, i1 / 2, i3, i2)"}) {
      EXPECT_TRUE(agrees_with_differences(formula("%x = weight f32[2, 5, 3, 4]\n%l = view " + left +
                                                  "\n%r = view f32[2, 5, 4, 3] " + right +
                                                  "\n%y = matmul f32[2, 5, 3, 3] %l %r")))
          << left << " " << right;
    }
  }
}

TEST(Gradient, OfConvolutions) {
  std::mt19937 random(3);
  const auto pick = [&](int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  };
  for (int trial = 0; trial < 40; ++trial) {
    Graph graph;
    Builder builder(graph);
    const int64_t groups = pick(1, 3);
    std::vector<int64_t> filters = {groups * pick(1, 2), pick(1, 2)};
    std::vector<int64_t> image = {2, groups * filters[1]};
    Shape positions;
    std::vector<Window> windows;
    for (int64_t axis = pick(1, 2); axis > 0; --axis) {
      filters.push_back(pick(1, 3));
      image.push_back(pick(5, 7));
      const Window& window = windows.emplace_back(pick(1, 1 + trial % 3), pick(1, 2), pick(0, 3));
      positions.push_back(
          floor_div(image.back() + window.pad * 2 - (filters.back() - 1) * window.dilation - 1, window.stride) + 1);
    }
    const NodeId x = builder.weight(random_array(DType::f32, image, random));
    builder.output(
        "y", builder.conv(x, builder.weight(random_array(DType::f32, filters, random)), positions, windows, groups));
    EXPECT_TRUE(agrees_with_differences(lesson_from({graph}))) << trial;
  }
}

TEST(Gradient, OfAttention) {
  EXPECT_TRUE(agrees_with_differences(lesson_from(parallel::transformer({}), true), {2, 3}));
  const parallel::TransformerShape fused = {.fuses_projections = true, .merges_heads = true};
  EXPECT_TRUE(agrees_with_differences(lesson_from(parallel::transformer(fused), true), {3, 2}));
}

TEST(Gradient, OfRandomGraphs) {
  for (unsigned seed = 0; seed < seed_count(60); ++seed) {
    const Specimen lesson = lesson_from({random_graph(seed)}, true);
    std::mt19937 random(seed);
    EXPECT_TRUE(agrees_with_differences(lesson, random_dims(lesson.graph, random))) << seed;
  }
}

TEST(Gradient, OfViewsNeedsAScatterOnlyWhereTheIndexIsNotLinear) {
  const std::vector<std::pair<std::string, bool>> views = {
      {"f32[4, 3] %a index(i1, i0)", false},
      {"f32[2, 6] %a index((i0 * 6 + i1) / 4, (i0 * 6 + i1) % 4)", false},
      {"f32[12] %a index(i0 % 3, i0 / 3)", false},
      {"f32[3, 2] %a index(2 - i0, 3 - 2 * i1)", false},
      {"f32[5, 3, 4] %a index(i1, i2)", false},
      {"f32[3] %a index(i0, i0)", false},
      {"f32[3, 7] %a index(i0, i1 / 2)", false},
      {"f32[3, 10] %a index(i0, i1 % 4)", false},
      {"f32[3, 3, 3] %a index(i0, i1 * 2 + i2 - 2) guards(i1 * 2 + i2 - 2, 5 - i1 * 2 - i2) value(1)", false},
      {"f32[3, 7] %a index(i0, min(i1, 3))", true},
      {"f32[3, 9] %a index(i0, (i1 - 1) / 2) guards(i1 - 1) value(0)", true}};
  for (const auto& [view, scatters] : views) {
    const Specimen lesson = formula("%y = view " + view);
    EXPECT_TRUE(agrees_with_differences(lesson)) << view;
    EXPECT_EQ(std::ranges::count(remove_dead_code(step_of(lesson).stages[0].graph).nodes, Op::scatter, &Node::op),
              scatters)
        << view;
  }
}

TEST(Gradient, IsRefusedWhereAPrimitiveHasNone) {
  for (const std::string last : {"scan f32[3, 4] %a axes(1) combine(max)", "floor f32[3, 4] %a"}) {
    const std::string name = last.substr(0, last.find(' '));
    EXPECT_TRUE(refuses(ErrorKind::invalid, name + " lies between trainable weights and the loss",
                        [&] { step_of(formula("%y = " + last)); }));
  }
}

}  // namespace
}  // namespace preheat::training
