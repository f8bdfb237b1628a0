#include "base/expr.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "base/error.h"

namespace preheat {
namespace {

const Expr kBatch = Expr::dim(0, {1, 8});
const Expr kSeq = Expr::dim(1, {1, 512});

TEST(Expr, SplittingAndJoiningAnIndexCancels) {
  const Expr i = Expr::var(0, kBatch * kSeq * 12);
  const Expr b = floor_div(i, kSeq * 12);
  const Expr s = mod(floor_div(i, 12), kSeq);
  EXPECT_EQ((b * kSeq + s) * 12 + mod(i, 12), i);
}

TEST(Expr, JoiningAndSplittingAnIndexCancels) {
  const Expr b = Expr::var(0, kBatch);
  const Expr s = Expr::var(1, kSeq + 1);
  const Expr h = Expr::var(2, 12);
  const Expr i = (b * (kSeq + 1) + s) * 12 + h;
  EXPECT_EQ(mod(i, 12), h);
  EXPECT_EQ(mod(floor_div(i, 12), kSeq + 1), s);
  EXPECT_EQ(floor_div(i, (kSeq + 1) * 12), b);
  EXPECT_EQ(floor_div(h * 32 + Expr::var(3, 32), 64), floor_div(h, 2));
}

TEST(Expr, ComparisonsAnswerYesNoOrUnknown) {
  EXPECT_EQ(is_at_most(kSeq, 512), Answer::yes);
  EXPECT_EQ(is_at_most(kSeq, 0), Answer::no);
  EXPECT_EQ(is_at_most(kSeq, 100), Answer::unknown);
  EXPECT_EQ(is_at_most(kSeq, kBatch * kSeq), Answer::yes);
  EXPECT_EQ(is_at_most(min(kSeq, 100), kSeq), Answer::yes);
  EXPECT_EQ(is_at_most(floor_div(Expr::var(0, kBatch * kSeq), kSeq), kBatch - 1), Answer::yes);
  EXPECT_EQ(is_equal(kBatch, kSeq), Answer::unknown);
  EXPECT_EQ(is_equal(kSeq + 1, kSeq), Answer::no);
}

TEST(Expr, BoundsSeeThroughSubtractionAndRemainders) {
  EXPECT_EQ(bounds(600 - kSeq).high, 599);
  EXPECT_EQ(bounds(mod(kSeq, 7)).low, 0);
  EXPECT_EQ(bounds(mod(kSeq, 7)).high, 6);
}

TEST(Expr, PrintsRemaindersAndKeepsNegativeNumeratorsFromCDivision) {
  EXPECT_EQ(to_string(mod(kSeq, 7) * 2 + kBatch - 1), "(d1 % 7)*2 + d0 - 1");
  EXPECT_EQ(to_string(floor_div(kBatch - kSeq, 3), {.c_syntax = true}), "floor_div(d0 - d1, 3)");
}

TEST(Expr, ProofsIgnoreTheDimsAtWhichALoopIsEmpty) {
  const Expr count = Expr::dim(0, {0, 8});
  EXPECT_TRUE(is_nonnegative(count - 1 - Expr::var(0, count)));
  EXPECT_FALSE(is_nonnegative(count - 2 - Expr::var(0, count)));
}

TEST(Expr, ARewriteVisitsARepeatedDivisionOnce) {
  const Expr quotient = floor_div(Expr::var(0, 100), 7);
  int visits = 0;
  const Expr e = rewrite(quotient + floor_div(quotient * 5, 3), [&](const Atom&) {
    ++visits;
    return kSeq;
  });
  EXPECT_EQ(e, floor_div(kSeq, 7) + floor_div(floor_div(kSeq, 7) * 5, 3));
  EXPECT_EQ(visits, 1);
}

TEST(Expr, StridesTakeOneFactorFromATermOfAnyLength) {
  const Expr i = Expr::var(0, 4);
  EXPECT_EQ(stride_in(i * 3, 0), Expr(3));
  EXPECT_EQ(stride_in(i * kSeq, 0), kSeq);
  EXPECT_EQ(stride_in(kBatch * i * kSeq + i, 0), kBatch * kSeq + 1);
}

TEST(Expr, OverflowIsAnError) { EXPECT_THROW(kSeq * (int64_t{1} << 40) * (int64_t{1} << 40), Error); }

// An expression beside its value at one point, computed without the algebra.
struct Sample {
  Expr expr;
  int64_t value;
};

int64_t round_down(int64_t a, int64_t b) { return (a - ((a % b) + b) % b) / b; }

TEST(Expr, RandomExpressionsKeepTheirValueAndBounds) {
  std::mt19937 random(1);
  const auto pick = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
  for (int round = 0; round < 3000; ++round) {
    const std::array<int64_t, 2> dims = {1 + pick(4), 2 + pick(8)};
    const std::array<int64_t, 3> vars = {pick(dims[0] * dims[1]), pick(dims[1]), pick(6)};
    const Expr d0 = Expr::dim(0, {1, 4});
    const Expr d1 = Expr::dim(1, {2, 9});
    const int64_t small = 2 + pick(7);
    const std::vector<Sample> divisors = {{d0, dims[0]},         {d1, dims[1]},  {d1 * 2, dims[1] * 2},
                                          {d1 + 1, dims[1] + 1}, {small, small}, {small * 2, small * 2}};
    std::vector<Sample> pool = divisors;
    pool.insert(pool.end(),
                {{Expr::var(0, d0 * d1), vars[0]}, {Expr::var(1, d1), vars[1]}, {Expr::var(2, 6), vars[2]}});
    for (int step = 0; step < 8; ++step) {
      const Sample x = pool[pool.size() - 1 - pick(4)];
      const Sample y = pool[pick(std::ssize(pool))];
      const Sample& d = divisors[pick(std::ssize(divisors))];
      Sample next;
      switch (pick(7)) {
        case 0: next = {x.expr + y.expr, x.value + y.value}; break;
        case 1: next = {x.expr - y.expr, x.value - y.value}; break;
        case 2: next = {x.expr * d.expr + y.expr, x.value * d.value + y.value}; break;
        case 3: next = {floor_div(x.expr, d.expr), round_down(x.value, d.value)}; break;
        case 4: next = {mod(x.expr, d.expr), x.value - round_down(x.value, d.value) * d.value}; break;
        case 5: next = {min(x.expr, y.expr), std::min(x.value, y.value)}; break;
        default: next = {max(x.expr, y.expr), std::max(x.value, y.value)}; break;
      }
      ASSERT_EQ(evaluate(next.expr, dims, vars), next.value) << round << ": " << to_string(next.expr);
      ASSERT_LE(bounds(next.expr).low, next.value) << to_string(next.expr);
      ASSERT_GE(bounds(next.expr).high, next.value) << to_string(next.expr);
      ASSERT_NE(is_at_most(next.expr, y.expr), next.value <= y.value ? Answer::no : Answer::yes)
          << to_string(next.expr) << " <= " << to_string(y.expr);
      pool.push_back(next);
    }
  }
}

TEST(Expr, TheLeastIntegerOverflowsAsAnError) { EXPECT_THROW(floor_div(kBatch * INT64_MIN, 3), Error); }

}  // namespace
}  // namespace preheat
