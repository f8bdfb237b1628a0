// Generated kernels against the interpreter.
#include <cmath>
#include <limits>

#include "arrays.h"
#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "machine.h"
#include "random_graph.h"

namespace preheat {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Array array_of(DType dtype, const std::vector<double>& values) {
  std::vector<Scalar> scalars;
  scalars.reserve(values.size());
  for (const double value : values) scalars.push_back(Scalar::of(dtype, value));
  return Array::from_scalars(dtype, {std::ssize(values)}, scalars);
}

// AVX2 and CUDA get the same graphs. The other levels get their own, which covers more in the same time.
TEST_P(OnMachine, RandomGraphs) {
  const bool cuda = target_.device == DeviceKind::cuda;
  const bool usual = cuda || target_.level == CpuLevel::x86_64_v3;
  const unsigned first = usual ? 0 : 10000 * (static_cast<unsigned>(target_.level) + 1);
  for (unsigned seed = first; seed < first + seed_count(usual ? 16 : 6); ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = random_graph(seed);
    std::mt19937 random(seed);
    expect_like_interpreter_at(graph, {random_dims(graph, random), {3, 11}, random_dims(graph, random)}, 2e-5);
  }
}

TEST_P(OnMachine, ProductsWithRaggedEdges) {
  const Graph graph = parse_graph(R"(
    dim m 0..300
    dim k 0..70
    %x = input f32[m, 72] 'x'
    %v = input f32[k, m] 'v'
    %u = input f32[k, 37] 'u'
    %w = weight f32[72, 330]
    %dense = matmul f32[m, 330] %x %w
    %flipped = view f32[m, k] %v index(i1, i0)
    %both = matmul f32[m, 37] %flipped %u
    %gram = matmul f32[m, m] %flipped %v
    output 'dense' %dense
    output 'both' %both
    output 'gram' %gram)");
  const std::vector<std::vector<int64_t>> sizes = {{1, 1}, {3, 70}, {7, 0}, {0, 5}, {65, 33}, {203, 16}};
  expect_like_interpreter_at(graph, sizes, 1e-5);
  expect_like_interpreter_at(graph, sizes, 2e-3, Precision::tf32);
  expect_like_interpreter_at(graph, sizes, 2e-3, Precision::f16);
  expect_like_interpreter_at(graph, sizes, 1e-2, Precision::bf16);
}

// Enough rows for the two taller tiles of a GPU.
TEST_P(OnMachine, TallProducts) {
  const Graph graph = parse_graph(R"(
    %x = input f32[16400, 8] 'x'
    %part = view f32[8200, 8] %x index(i0, i1)
    %w = weight f32[8, 9]
    %y = matmul f32[16400, 9] %x %w
    %z = matmul f32[8200, 9] %part %w
    output 'y' %y
    output 'z' %z)");
  expect_like_interpreter_at(graph, {{}}, 1e-5);
  expect_like_interpreter_at(graph, {{}}, 2e-3, Precision::f16);
}

// One GPU kernel takes a few rows as a matrix-vector product, splits the depth for more, and has large tiles for many.
TEST_P(OnMachine, ProductsFromOneRowToMany) {
  const Graph graph = parse_graph(R"(
    dim m 0..3100
    dim few 1..40
    %x = input f32[m, 136] 'x'
    %w = weight f32[136, 67]
    %y = matmul f32[m, 67] %x %w
    %v = input f32[2, 1101, few] 'v'
    %flipped = view f32[2, few, 1101] %v index(i0, i2, i1)
    %deep = weight f32[2, 1101, 11]
    %z = matmul f32[2, few, 11] %flipped %deep
    output 'y' %y
    output 'z' %z)");
  expect_like_interpreter_at(graph, {{1, 1}, {0, 5}, {16, 17}, {17, 16}, {3015, 40}}, 1e-5);
  expect_like_interpreter_at(graph, {{1, 17}, {35, 9}}, 2e-3, Precision::tf32);
  expect_like_interpreter_at(graph, {{13, 33}, {35, 1}}, 2e-3, Precision::f16);
}

TEST_P(OnMachine, Convolutions) {
  const Graph graph = parse_graph(R"(
    dim h 1..12
    %x = input f32[2, 3, h, 9] 'x'
    %stem_filters = weight f32[32, 3, 5, 5]
    %stem = conv f32[2, 32, (h + 1) / 2, 5] %x %stem_filters window(2, 1, 2) window(2, 1, 2)
    %grouped_filters = weight f32[20, 16, 3, 3]
    %grouped = conv f32[2, 20, (h + 1) / 2, 5] %stem %grouped_filters window(1, 2, 2) window(1, 1, 1) groups(2)
    %depthwise_filters = weight f32[20, 1, 3, 3]
    %depthwise = conv f32[2, 20, (h + 1) / 2, 3] %grouped %depthwise_filters window(1, 1, 1) window(1, 1, 0) groups(20)
    %last_filters = weight f32[70, 20, 1, 2]
    %last = conv f32[2, 70, (h + 1) / 2, 3] %depthwise %last_filters window(1, 1, 0) window(1, 1, 1)
    output 'y' %last)");
  expect_like_interpreter_at(graph, {{1}, {12}, {7}}, 1e-5);
  expect_like_interpreter_at(graph, {{7}}, 2e-3, Precision::tf32);
  expect_like_interpreter_at(graph, {{7}}, 2e-2, Precision::bf16);
}

// The CPU takes a panel this deep in chunks, by its depth or by its taps, and the last chunk is shorter.
TEST_P(OnMachine, ProductsOfTwoDeepActivations) {
  const Graph graph = parse_graph(R"(
    dim k 0..9000
    dim few 1..20
    %v = input f32[k, 262] 'v'
    %flipped = view f32[262, k] %v index(i1, i0)
    %u = input f32[k, 3] 'u'
    %y = matmul f32[262, 3] %flipped %u
    %x = input f32[5, k] 'x'
    %columns = view f32[k, 5] %x index(i1, i0)
    %z = matmul f32[5, 5] %x %columns
    %wide = input f32[2, few, 400] 'wide'
    %rows = view f32[2, 400, few] %wide index(i0, i2, i1)
    %part = view f32[2, few, 330] %wide index(i0, i1, i2)
    %gram = matmul f32[2, 400, 330] %rows %part
    output 'y' %y
    output 'z' %z
    output 'gram' %gram)");
  expect_like_interpreter_at(graph, {{0, 1}, {4700, 3}}, 1e-5);
}

TEST_P(OnMachine, DeepProducts) {
  const Graph graph = parse_graph(R"(
    dim m 1..70
    %x = input f32[m, 6701] 'x'
    %w = weight f32[6701, 9]
    %y = matmul f32[m, 9] %x %w
    %image = input f32[1, 750, 3, 2] 'image'
    %filters = weight f32[9, 750, 3, 3]
    %z = conv f32[1, 9, 3, 2] %image %filters window(1, 1, 1) window(1, 1, 1)
    output 'y' %y
    output 'z' %z)");
  expect_like_interpreter_at(graph, {{1}, {70}}, 1e-5);
}

TEST_P(OnMachine, HalfTensorsAreSummedInF32) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    Graph graph;
    Builder b(graph);
    std::mt19937 random;
    const NodeId x = b.scalar(Op::abs, {b.input("x", dtype, {5, 4096})});
    b.output("sum", b.reduce(Op::add, x, {1}));
    b.output("product", b.matmul(x, b.scalar(Op::abs, {b.weight(random_array(dtype, {4096, 3}, random))})));
    expect_like_interpreter_at(graph, {{}}, dtype == DType::f16 ? 1e-3 : 8e-3);
  }
}

TEST_P(OnMachine, ReductionsOfEveryLength) {
  const Graph graph = parse_graph(R"(
    dim n 0..40000
    %x = input f32[3, n] 'x'
    %i = input i8[n, 2] 'i'
    %flags = input bool[2, n] 'flags'
    %most = reduce f32[3] %x axes(1) combine(max)
    %head = view f32[3, min(n, 2000)] %x index(i0, i1)
    %sum = reduce f32[] %head axes(0, 1) combine(add)
    %wrapped = reduce i8[2] %i axes(0) combine(add)
    %all = reduce bool[2] %flags axes(1) combine(min)
    output 'most' %most
    output 'sum' %sum
    output 'wrapped' %wrapped
    output 'all' %all)");
  expect_like_interpreter_at(graph, {{0}, {1}, {2}, {33}, {40000}}, 1e-5);
}

// A GPU thread takes several neighbours only from tensors in which they are contiguous and aligned.
TEST_P(OnMachine, NeighboursOfEveryAlignment) {
  const Graph graph = parse_graph(R"(
    dim n 1..3000
    %x = input f32[n, 40] 'x'
    %h = input f16[n, 32] 'h'
    %flags = input bool[32] 'flags'
    %aligned = view f32[n, 32] %x index(i0 - 1, i1 + 8) guards(i0 - 1) value(2)
    %shifted = view f32[n, 32] %x index(i0, i1 - 3) guards(i1 - 3) value(1)
    %reversed = view f32[n, 32] %x index(i0, 39 - i1)
    %spread = view bool[n, 32] %flags index(i1)
    %picked = select f32[n, 32] %spread %aligned %shifted
    %wide = cast f32[n, 32] %h
    %sum = add f32[n, 32] %picked %wide
    %scaled = mul f32[n, 32] %sum %reversed
    %windows = view f32[n, 3, 40] %x index(i0 + i1 - 1, i2) guards(i0 + i1 - 1, n - i0 - i1) value(-9)
    %pooled = reduce f32[n, 40] %windows axes(1) combine(max)
    %most = reduce f16[n] %h axes(1) combine(max)
    output 'scaled' %scaled
    output 'pooled' %pooled
    output 'most' %most)");
  expect_like_interpreter_at(graph, {{1}, {67}}, 1e-6);
}

TEST_P(OnMachine, SoftmaxOfScaledMaskedScoresIsFinite) {
  const Graph graph = parse_graph(R"(
    %x = input f32[9] 'x'
    %scale = splat f32[9] value(0.3)
    %scaled = mul f32[9] %x %scale
    %most = reduce f32[] %scaled axes(0) combine(max)
    %spread = view f32[9] %most
    %shifted = sub f32[9] %scaled %spread
    %powers = exp f32[9] %shifted
    output 'y' %powers)");
  expect_like_interpreter(graph, {{array_of(DType::f32, std::vector(9, -1e20))}}, 0);
}

TEST_P(OnMachine, APadGuardWrapsItsWholeProducer) {
  const Graph graph = parse_graph(R"(
    %x = input f32[3, 21] 'x'
    %e = exp f32[3, 21] %x
    %p = view f32[4, 23] %e index(i0 - 1, i1 - 1) guards(i0 - 1, i1 - 1, 21 - i1) value(0)
    output 'y' %p)");
  expect_like_interpreter_at(graph, {{}}, 1e-6);
}

// Every pair of awkward values through every scalar primitive. The results of one dtype are joined to save kernels.
TEST_P(OnMachine, ScalarPrimitivesAtTheEdges) {
  const std::vector<double> edges = {0,      -0.0, 1,     -1,   2.5,       -3.5,       7,   200,
                                     -70000, 3e9,  -1e19, 1e30, kInfinity, -kInfinity, kNan};
  Graph graph;
  Builder b(graph);
  Inputs inputs;
  for (const DType dtype :
       {DType::f32, DType::f64, DType::i8, DType::u16, DType::i32, DType::i64, DType::u64, DType::boolean}) {
    inputs.push_back(array_of(dtype, edges));
    const NodeId row = b.input(std::string(name_of(dtype)), dtype, {std::ssize(edges)});
    const NodeId column = b.reshape(row, {std::ssize(edges), 1});
    std::vector<Op> ops = {Op::min, Op::max, Op::equal, Op::less, Op::less_equal};
    if (dtype != DType::boolean) ops.insert(ops.end(), {Op::neg, Op::abs, Op::add, Op::sub, Op::mul, Op::div, Op::rem});
    if (is_float(dtype)) {
      ops.insert(ops.end(), {Op::floor, Op::ceil, Op::round, Op::sqrt});
    } else {
      ops.insert(ops.end(), {Op::bit_and, Op::bit_or, Op::bit_xor});
    }
    // A chain of selects on the outermost axis is one kernel for all of them.
    const Shape shape = {std::ssize(ops) + 7, std::ssize(edges), std::ssize(edges)};
    const NodeId which = b.iota(shape, axis_vars(shape)[0]);
    NodeId all = row;
    double count = 0;
    const auto join = [&](NodeId y) {
      all = b.scalar(Op::select, {b.scalar(Op::equal, {which, b.like(which, count++)}), b.cast(y, dtype), all});
    };
    const NodeId x = b.broadcast(row, shape);
    const NodeId y = b.scalar(Op::select, {b.scalar(Op::less, {which, b.like(which, 99)}), column, x});
    for (const Op op : ops) join(b.scalar(op, traits_of(op).arity == 1 ? std::vector{y} : std::vector{x, y}));
    for (const DType to : {DType::f16, DType::bf16, DType::f32, DType::u8, DType::i32, DType::i64, DType::u64})
      join(b.cast(y, to));
    b.output(std::string(name_of(dtype)) + "_results", all);
  }
  expect_like_interpreter(graph, {inputs}, 0);
}

TEST_P(OnMachine, MathFunctionsAreAccurateEverywhere) {
  std::vector<double> values = {0, 1e-30, -1e-8, 88.7, 88.8, -1e4, 1e30, -3e38, kInfinity, -kInfinity, kNan};
  for (int i = -1500; i < 1500; ++i) values.insert(values.end(), {i * 0.0071, i * 0.0575});
  Graph graph;
  Builder b(graph);
  const NodeId x = b.input("x", DType::f32, {std::ssize(values)});
  for (const Op op : {Op::exp, Op::erf, Op::tanh, Op::log, Op::cos})
    b.output(std::string(traits_of(op).name), b.scalar(op, {x}));
  b.output("pow", b.scalar(Op::pow, {x, b.like(x, 1.5)}));

  const Inputs inputs = {array_of(DType::f32, values)};
  const std::vector<Array> expected = interpret(graph, inputs);
  const std::vector<Array> actual = run(graph, {inputs})[0];
  for (size_t output = 0; output < expected.size(); ++output) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const double want = expected[output].at(i).real();
      const double got = actual[output].at(i).real();
      const bool right = std::isnan(want) ? std::isnan(got) : got == want || std::fabs(got / want - 1) < 4e-7;
      ASSERT_TRUE(right) << graph.outputs[output].name << "(" << values[i] << ") is " << got << ", not " << want;
    }
  }
}

}  // namespace
}  // namespace preheat
