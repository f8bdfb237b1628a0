#include <gtest/gtest.h>

#include <algorithm>

#include "arrays.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "job_interpreter.h"
#include "parallel/dims.h"
#include "parallel/redistribute.h"
#include "random_graph.h"
#include "specimens.h"

namespace preheat::parallel {
namespace {

const Mesh kTwoByTwo = mesh_of(2, 2);

std::string plan(const std::string& tensors) { return "{\"tensors\": {" + tensors + "}}"; }

// The collectives of a job that gives the right results.
std::string checked(const Specimen& specimen, const Options& options, const std::vector<int64_t>& dims = {}) {
  const Job job = parallelize(specimen, options);
  EXPECT_EQ(find_job_difference(specimen, job, dims), "") << to_text(job.stages[0].graph);
  return collectives_of(job.stages[0].graph);
}

// Of an 8x8 matrix: each mesh axis has it whole, as partial sums, or split along either axis into runs of 4, 2 or 1.
std::vector<Layout> all_layouts() {
  std::vector<Share> shares = {{}, Share::partial()};
  for (const int axis : {0, 1}) {
    for (const int run : {4, 2, 1}) shares.push_back(Share::split(axis, run));
  }
  std::vector<Layout> layouts;
  for (const Share& data : shares) {
    for (const Share& model : shares) {
      if (!data.is_split() || data != model) layouts.push_back({data, model});
    }
  }
  return layouts;
}

// Worked out with plain numbers: which elements of the matrix a rank has, in order.
std::vector<int> elements_held(const Layout& layout, int rank) {
  std::vector<int> held;
  for (int element = 0; element < 64; ++element) {
    bool holds = true;
    for (const int axis : {0, 1}) {
      const int position = layout[axis].axis == 0 ? element / 8 : element % 8;
      if (layout[axis].is_split())
        holds &= position / layout[axis].run.constant_term() % 2 == kTwoByTwo.coordinate(rank, axis);
    }
    if (holds) held.push_back(element);
  }
  return held;
}

// Element e of the matrix is e + 1. The terms of a partial sum are 3 and -2 times that.
NodeId add_own_part(Builder& builder, const Layout& layout) {
  Shape shape = local_shape({8, 8}, kTwoByTwo, layout);
  shape.insert(shape.begin(), 4);
  std::vector<Scalar> values;
  for (int rank = 0; rank < 4; ++rank) {
    int factor = 1;
    for (const int axis : {0, 1})
      factor *= !layout[axis].is_partial() ? 1 : kTwoByTwo.coordinate(rank, axis) == 0 ? 3 : -2;
    for (const int element : elements_held(layout, rank))
      values.push_back(Scalar::from_integer((element + 1) * factor));
  }
  const NodeId all =
      builder.table(Array::from_scalars(DType::i32, {4, shape[1].constant_term(), shape[2].constant_term()}, values));
  const std::vector<Expr> vars = axis_vars({shape[1], shape[2]});
  return builder.view(all, {shape[1], shape[2]}, {Expr::dim(0, {0, 1}) * 2 + Expr::dim(1, {0, 1}), vars[0], vars[1]});
}

// Adds up the terms of the rank's partial sums.
void expect_parts(const Layout& layout, const std::vector<std::vector<Array>>& outputs, size_t output) {
  for (int rank = 0; rank < 4; ++rank) {
    std::vector<int> held(outputs[rank][output].size(), -1);
    for (int other = 0; other < 4; ++other) {
      const auto is_alike = [&](int axis) {
        return layout[axis].is_partial() || kTwoByTwo.coordinate(other, axis) == kTwoByTwo.coordinate(rank, axis);
      };
      for (size_t i = 0; is_alike(0) && is_alike(1) && i < held.size(); ++i)
        held[i] += static_cast<int>(outputs[other][output].at(static_cast<int64_t>(i)).integer());
    }
    EXPECT_EQ(held, elements_held(layout, rank)) << "layout " << output << " on rank " << rank;
  }
}

TEST(Redistribution, EveryPairOfLayoutsOnTwoByTwo) {
  const std::vector<Layout> layouts = all_layouts();
  ASSERT_EQ(layouts.size(), 58);
  for (const Layout& from : layouts) {
    SCOPED_TRACE(testing::Message() << "from layout " << &from - layouts.data());
    Graph graph;
    set_mesh(graph, kTwoByTwo);
    Builder builder(graph);
    const NodeId own = add_own_part(builder, from);
    for (const Layout& to : layouts) {
      NodeId part = own;
      for (const Move& move : plan_moves({8, 8}, kTwoByTwo, from, to)) part = add_move(builder, part, move);
      EXPECT_EQ(part == own, from == to);
      EXPECT_EQ(builder.shape(part), local_shape({8, 8}, kTwoByTwo, to));
      builder.output("y", part);
    }
    const auto outputs = interpret_job({&graph, 1}, {});
    for (size_t i = 0; i < layouts.size(); ++i) expect_parts(layouts[i], outputs, i);
  }
}

TEST(Redistribution, TakesTheCheapestMove) {
  using enum Move::Kind;
  const auto kinds = [](const Layout& from, const Layout& to) {
    std::vector<Move::Kind> kinds;
    for (const Move& move : plan_moves({8, 8}, kTwoByTwo, from, to)) kinds.push_back(move.kind);
    return kinds;
  };
  const Share rows = Share::split(0, 4);
  const Share columns = Share::split(1, 4);
  const Share sum = Share::partial();
  EXPECT_EQ(kinds({{}, {}}, {rows, columns}), std::vector({slice, slice}));
  EXPECT_EQ(kinds({rows, {}}, {{}, {}}), std::vector({all_gather}));
  EXPECT_EQ(kinds({rows, {}}, {columns, {}}), std::vector({all_to_all}));
  EXPECT_EQ(kinds({sum, {}}, {rows, {}}), std::vector({reduce_scatter}));
  EXPECT_EQ(kinds({sum, sum}, {{}, {}}), std::vector({all_reduce}));
  EXPECT_EQ(kinds({sum, {}}, {{}, rows}), std::vector({slice, all_reduce}));
  EXPECT_EQ(kinds({sum, rows}, {{}, {}}), std::vector({all_reduce, all_gather}));
}

constexpr const char* kMlp = R"(
  dim n 1..8
  %0 = input f32[n, 6] 'x'
  %1 = weight f32[6, 12]
  %2 = matmul f32[n, 12] %0 %1
  %3 = tanh f32[n, 12] %2
  %4 = weight f32[12, 6]
  %5 = matmul f32[n, 6] %3 %4
  %6 = add f32[n, 6] %5 %0
  %7 = tanh f32[n, 6] %6
  output 'y' %7)";

TEST(Sharding, OneLayoutOfAnMlpImpliesTheRest) {
  const Specimen mlp = from_text(kMlp);
  for (const char* tensors : {R"("t1": [null, "model"])", R"("t4": ["model", null])", R"("t3": [null, "model"])",
                              R"("t6": {"axes": [null, null], "partial": ["model"]})"}) {
    const Options options = {mesh_of(0, 3), plan(tensors)};
    EXPECT_EQ(checked(mlp, options, {5}), "all_reduce") << tensors;
    EXPECT_EQ(weight_elements(parallelize(mlp, options).stages[0].graph), 2 * 6 * 12 / 3) << tensors;
  }
}

TEST(Sharding, WithoutAPlanEveryAxisSplitsTheBatch) {
  const Job job = parallelize(from_text(kMlp), {kTwoByTwo});
  const Graph& graph = job.stages[0].graph;
  EXPECT_EQ(graph.dims[0].unit, 4);
  EXPECT_EQ(bounds(std::ranges::find(graph.nodes, Op::matmul, &Node::op)->shape[0]).high, 2);
  EXPECT_EQ(checked(from_text(kMlp), {kTwoByTwo}, {8}), "all_gather all_gather");
}

TEST(Sharding, ASplitResultTakesItsSumByReduceScatter) {
  const std::string tensors = R"("t1": [null, "model"], "t6": ["model", null])";
  EXPECT_EQ(checked(from_text(kMlp), {mesh_of(0, 2), plan(tensors)}, {6}), "reduce_scatter all_gather");
}

TEST(Sharding, WeightsSplitOverTheBatchAxisAreGatheredAsTheyAreStored) {
  const std::string sharding = R"({"batch": ["data"], "tensors": {"0.up": ["data", null], "0.down": ["data", null]}})";
  const Specimen block = transformer({});
  EXPECT_EQ(checked(block, {mesh_of(2, 0), sharding}, {4, 3}), "all_gather all_gather all_gather");
  const Job job = parallelize(block, {mesh_of(2, 0), sharding});
  const Node& gather = *std::ranges::find(job.stages[0].graph.nodes, Op::all_gather, &Node::op);
  EXPECT_EQ(product(gather.shape), 16 * 64);
}

TEST(Sharding, PartialSumsMeetAndShrinkBeforeTheyAreReduced) {
  const Specimen specimen = from_text(R"(
    %0 = input f32[4, 6] 'x'
    %1 = weight f32[6, 8]
    %2 = weight f32[6, 8]
    %3 = matmul f32[4, 8] %0 %1
    %4 = matmul f32[4, 8] %0 %2
    %5 = sub f32[4, 8] %3 %4
    %6 = view f32[8, 4] %5 index(i1, i0)
    %7 = reduce f32[4] %6 axes(0) combine(add)
    output 'y' %7)");
  const Options options = {mesh_of(0, 2), plan(R"("t[12]": ["model", null])")};
  EXPECT_EQ(checked(specimen, options), "all_reduce");
  EXPECT_EQ(parallelize(specimen, options).stages[0].graph.nodes.back().shape, Shape{4});
}

TEST(Sharding, UsersShareOneRedistribution) {
  const Specimen specimen = from_text(R"(
    %0 = input f32[4, 6] 'x'
    %1 = tanh f32[4, 6] %0
    %2 = scan f32[4, 6] %1 axes(1) combine(add)
    %3 = scan f32[4, 6] %1 axes(1) combine(max)
    output 'a' %2
    output 'b' %3)");
  EXPECT_EQ(checked(specimen, {mesh_of(0, 2), plan(R"("t1": [null, "model"])")}), "all_gather");
}

// The ids run from -9 to 9, so some count from the end, and some are outside the table.
TEST(Sharding, ATableSplitByRowsIsAMaskedGatherAndOneAllReduce) {
  const Specimen specimen = from_text(R"(
    %0 = input i64[64] 'ids'
    %1 = weight f32[8, 3]
    %2 = view i64[64, 3] %0 index(i0)
    %3 = gather f32[64, 3] %1 %2 index(0, i1) axes(0)
    output 'y' %3)");
  for (const std::string rows : {R"(["data", "model"])", R"(["model", "data"])", R"([2, "data", "model"])"}) {
    const Options options = {kTwoByTwo, plan("\"t1\": [" + rows + ", null]")};
    EXPECT_EQ(checked(specimen, options), "all_reduce");
    EXPECT_EQ(weight_elements(parallelize(specimen, options).stages[0].graph), 6);
  }
}

TEST(TensorParallel, ABlockHasTwoAllReducesAndItsShareOfTheWeights) {
  for (const bool fuses : {false, true}) {
    for (const bool merges : {false, true}) {
      const Specimen block = transformer({.fuses_projections = fuses, .merges_heads = merges});
      for (const int ranks : {2, 4}) {
        SCOPED_TRACE(testing::Message() << fuses << merges << ranks);
        EXPECT_EQ(checked(block, {mesh_of(0, ranks), "auto"}, {3, 5}), "all_reduce all_reduce");
        // Only the biases that follow the two sums are whole.
        const Job job = parallelize(block, {mesh_of(0, ranks), "auto"});
        EXPECT_EQ(weight_elements(job.stages[0].graph), (weight_elements(block.graph) - 32) / ranks + 32);
        EXPECT_TRUE(job.warnings.empty());
      }
      EXPECT_EQ(checked(block, {kTwoByTwo, "auto"}, {4, 3}), "all_reduce all_reduce all_gather");
    }
  }
}

TEST(TensorParallel, APlanForTheLastLayersOrTheFirstIsEnough) {
  for (const char* tensors : {R"("*.out": ["model", null], "*.down": ["model", null])",
                              R"("*.q": [null, "model"], "*.up": [null, "model"])"}) {
    EXPECT_EQ(checked(transformer({.layers = 2}), {mesh_of(0, 2), plan(tensors)}, {1, 4}),
              "all_reduce all_reduce all_reduce all_reduce");
  }
  const std::string fused = plan(R"("*.qkv": [null, [3, "model"]], "*.up": [null, "model"])");
  EXPECT_EQ(checked(transformer({.fuses_projections = true}), {mesh_of(0, 2), fused}, {2, 3}), "all_reduce all_reduce");
}

TEST(TensorParallel, ASplitSequenceTurnsEachAllReduceIntoAReduceScatterAndAnAllGather) {
  const std::string tensors = R"("*.[qkv].y": [null, null, "model"], "*.up.y": [null, null, "model"],
                                 "?.mixed": [null, "model", null], "?.y": [null, "model", null])";
  const Specimen block = transformer({});
  EXPECT_EQ(checked(block, {mesh_of(0, 2), plan(tensors)}, {3, 4}),
            "reduce_scatter all_gather reduce_scatter all_gather");
  EXPECT_EQ(weight_elements(parallelize(block, {mesh_of(0, 2), plan(tensors)}).stages[0].graph),
            (weight_elements(block.graph) - 32) / 2 + 32);
}

TEST(TensorParallel, HeadsThatDoNotDivideStayWholeWithAWarning) {
  const Specimen block = transformer({.heads = 3});
  EXPECT_EQ(checked(block, {mesh_of(0, 2), "auto"}, {2, 3}), "all_reduce");
  const Job job = parallelize(block, {mesh_of(0, 2), "auto"});
  ASSERT_EQ(job.warnings.size(), 1);
  EXPECT_TRUE(job.warnings[0].find("model=2 must divide its heads") != std::string::npos) << job.warnings[0];
}

TEST(Strategy, AnExportGivesTheSameGraphAndTheSameExport) {
  for (const std::string& sharding :
       {std::string(), std::string("auto"), plan(R"("0.mixed": [null, "model", null])")}) {
    const Specimen block = transformer({.layers = 2, .fuses_projections = true, .merges_heads = true});
    const Job first = parallelize(block, {kTwoByTwo, sharding});
    const Job second = parallelize(block, {kTwoByTwo, first.strategy});
    EXPECT_EQ(to_text(second.stages[0].graph), to_text(first.stages[0].graph));
    EXPECT_EQ(second.strategy, first.strategy);
    EXPECT_EQ(find_job_difference(block, second, {4, 4}), "");
  }
}

TEST(Sharding, RefusalsNameTheirCause) {
  const std::vector<std::pair<Options, std::string>> cases = {
      {{mesh_of(0, 5), plan(R"("t1": [null, "model"])")}, "axis 1 of 't1' has size 12, which model=5 does not divide"},
      {{mesh_of(9, 0)}, "9 does not divide any size of the dim 'n', which is 1..8"},
      {{mesh_of(0, 5), "auto"}, "no attention or MLP block that model=5 divides"},
      {{kTwoByTwo, plan(R"("w*": [null])")}, "the pattern 'w*' matches nothing"},
      {{kTwoByTwo, plan(R"("t1": ["model"])")}, "'t1' has rank 2, and its layout is for rank 1"},
      {{kTwoByTwo, plan(R"("t1": [null, "modle"])")}, "no axis 'modle' (did you mean 'model'?)"},
      {{kTwoByTwo, plan(R"("t1": ["model", "model"])")}, "the mesh axis 'model' twice"},
      {{kTwoByTwo, plan(R"("t1": [null, [0, "model"]])")}, "the factor 0"},
      {{kTwoByTwo, plan(R"("t[1]": ["model", null], "t[14]": [null, "model"])")}, "give 't1' two layouts"},
      {{kTwoByTwo, R"({"tensor": {}})"}, "unknown field 'tensor' (did you mean 'tensors'?)"},
      {{kTwoByTwo, R"({"nodes": {"gone": [null]}})"}, "'gone' matches nothing"},
      {{kTwoByTwo, R"({"mesh": "data=4"})"}, "exported for the mesh 'data=4'"},
      {{kTwoByTwo, "[]"}, "must be a JSON object"},
      {{{}, "auto"}, "add one, as in --mesh model=2"},
  };
  for (const auto& [options, cause] : cases) {
    const std::string message = refusal_of(from_text(kMlp), options);
    EXPECT_TRUE(message.find(cause) != std::string::npos) << cause << "\n" << message;
  }
}

// Layouts for a few tensors, which may or may not divide.
std::string random_plan(const Graph& graph, std::mt19937& random) {
  std::string tensors;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].rank() == 0 || random() % 12 != 0) continue;
    std::vector<std::string> factors(graph[id].rank());
    for (const char* name : {"\"data\"", "\"model\""}) {
      const size_t axis = random() % factors.size();
      const int64_t parts = factors[axis].empty() ? 2 : 4;
      const Expr& extent = graph[id].shape[axis];
      if (random() % 4 == 0 || !(is_multiple_of(extent, parts) || (extent.as_atom() != nullptr && parts == 2)))
        continue;
      factors[axis] += factors[axis].empty() ? (is_multiple_of(extent, 8) && random() % 2 == 0 ? "2, " : "") : ", ";
      factors[axis] += name;
    }
    std::string axes;
    for (const std::string& one : factors) axes += (axes.empty() ? "[" : ", [") + one + "]";
    tensors += (tensors.empty() ? "\"t" : ", \"t") + std::to_string(id) + "\": [" + axes + "]";
  }
  return plan(tensors);
}

TEST(Sharding, RandomPlansOfRandomGraphsKeepTheirResults) {
  const unsigned seeds = seed_count(60);
  unsigned built = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    std::mt19937 random(seed);
    const Specimen specimen = with_numbered_names(random_graph(seed));
    const Options options = {
        kTwoByTwo, random_plan(specimen.graph, random), {.stages = 1 + static_cast<int>(seed % 2)}};
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << options.sharding);
    if (const std::string message = refusal_of(specimen, options); !message.empty()) {
      EXPECT_TRUE(message.find("does not divide") != std::string::npos ||
                  message.find("at most 1") != std::string::npos)
          << message;
      continue;
    }
    ++built;
    Job job = parallelize(specimen, options);
    std::vector<int64_t> dims;
    for (const Dim& dim : job.stages[0].graph.dims) dims.push_back(dim.range.high);
    ASSERT_EQ(find_job_difference(specimen, job, dims), "");
    for (Stage& stage : job.stages) stage.graph = optimize(stage.graph, DeviceKind::cpu);
    ASSERT_EQ(find_job_difference(specimen, job, dims), "");
  }
  EXPECT_GT(built, seeds / 2);
}

}  // namespace
}  // namespace preheat::parallel
