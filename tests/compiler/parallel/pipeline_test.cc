#include <gtest/gtest.h>

#include <algorithm>

#include "random_graph.h"
#include "specimens.h"

namespace preheat::parallel {
namespace {

std::string turns_of(const Stage& stage) {
  std::string text;
  for (const Slot& slot : stage.slots)
    text += (text.empty() ? "F" : " F") + std::to_string(slot.chunk) + "." + std::to_string(slot.micro_batch);
  return text;
}

int64_t count_nodes(const Graph& graph, Op op) { return std::ranges::count(graph.nodes, op, &Node::op); }

// Layers over x[n, 2], whose first is added to the last: a skip connection across every cut.
Specimen chain(int layers) {
  std::string text = "dim n 1..36\n%h0 = input f32[n, 2] 'x'\n";
  for (int i = 1; i <= layers; ++i) {
    const std::string own = std::to_string(i);
    text += "%w" + own + " = weight f32[2, 2]\n%h" + own + " = matmul f32[n, 2] %h" + std::to_string(i - 1) + " %w" +
            own + "\n";
  }
  return from_text(text + "%y = add f32[n, 2] %h1 %h" + std::to_string(layers) +
                   "\noutput 'y' %y\noutput 'second' %h2");
}

TEST(Pipeline, EveryStageTakesItsTurnsInTheInterleavedOrder) {
  const Job job = parallelize(chain(4), {.pipeline = {2, 2, 5}});
  for (const Stage& stage : job.stages) EXPECT_EQ(turns_of(stage), "F0.0 F0.1 F0.2 F1.0 F1.1 F1.2 F0.3 F0.4 F1.3 F1.4");
}

TEST(Pipeline, EveryScheduleFinishesWithBlockingSends) {
  const Specimen specimen = chain(18);
  for (int stages = 2; stages <= 6; ++stages) {
    for (int chunks = 1; chunks <= 3; ++chunks) {
      for (int micro_batches = 1; micro_batches <= 3 * stages; ++micro_batches) {
        const Job job = parallelize(specimen, {.pipeline = {stages, chunks, micro_batches}});
        ASSERT_EQ(find_job_difference(specimen, job, {2 * micro_batches}), "")
            << stages << " " << chunks << " " << micro_batches;
      }
    }
  }
}

TEST(Pipeline, EqualLayersAreSharedOutEqually) {
  const Specimen specimen = transformer({.layers = 4});
  for (const PipelineShape shape : {PipelineShape{2, 1, 2}, {4, 1, 4}, {2, 2, 3}}) {
    const Job job = parallelize(specimen, {.pipeline = shape});
    for (const Stage& stage : job.stages) {
      EXPECT_EQ(weight_elements(stage.graph), weight_elements(specimen.graph) / shape.stages);
      EXPECT_LE(count_nodes(stage.graph, Op::send), shape.chunks * shape.micro_batches);
    }
    EXPECT_EQ(find_job_difference(specimen, job, {12, 2}), "");
  }
}

TEST(Pipeline, CutsAtNamedTensors) {
  const Specimen specimen = transformer({.layers = 4});
  const Job job = parallelize(specimen, {.pipeline = {2, 1, 2}, .cuts = {"0.y"}});
  EXPECT_EQ(3 * weight_elements(job.stages[0].graph), weight_elements(job.stages[1].graph));
  EXPECT_EQ(collectives_of(job.stages[0].graph), "send send broadcast");
  EXPECT_EQ(find_job_difference(specimen, job, {2, 3}), "");
}

TEST(Pipeline, ASkipConnectionGoesNoFurtherThanItsLastStage) {
  // The first layer's result passes to stage 1, and is still there when that stage's second chunk wants it.
  const Job job = parallelize(chain(8), {.pipeline = {2, 2, 1}, .cuts = {"t4", "t8", "t12"}});
  EXPECT_EQ(count_nodes(job.stages[0].graph, Op::send), 3);
  EXPECT_EQ(count_nodes(job.stages[1].graph, Op::send), 1);
  EXPECT_EQ(find_job_difference(chain(8), job, {3}), "");
}

TEST(Pipeline, AnEarlyOutputIsGatheredByTheStageThatMakesIt) {
  const Job job = parallelize(chain(8), {mesh_of(2, 0), "", {2, 1, 1}, {"t8"}});
  EXPECT_EQ(collectives_of(job.stages[0].graph), "send send broadcast all_gather broadcast");
  EXPECT_EQ(find_job_difference(chain(8), job, {4}), "");
}

TEST(Pipeline, MixesWithDataAndTensorParallelism) {
  const Specimen specimen = transformer({.layers = 4, .fuses_projections = true, .merges_heads = true});
  const Job job = parallelize(specimen, {mesh_of(2, 2), "auto", {2, 2, 3}});
  for (const Stage& stage : job.stages) EXPECT_EQ(count_nodes(stage.graph, Op::all_reduce), 2 * 2 * 3);
  EXPECT_EQ(find_job_difference(specimen, job, {12, 2}), "");
}

constexpr const char* kBatchSum = R"(
  %0 = input f32[8, 3] 'x'
  %1 = tanh f32[8, 3] %0
  %2 = exp f32[8, 3] %1
  %3 = reduce f32[3] %2 axes(0) combine(add)
  %4 = sqrt f32[3] %3
  %5 = view f32[8, 3] %4 index(i1)
  %6 = sub f32[8, 3] %2 %5
)";

TEST(Pipeline, ASumOverTheBatchJoinsTheMicroBatches) {
  const Specimen specimen = from_text(std::string(kBatchSum) + "output 'y' %4");
  EXPECT_EQ(find_job_difference(specimen, parallelize(specimen, {mesh_of(2, 0), "", {2, 1, 2}}), {}), "");
  EXPECT_EQ(find_job_difference(specimen, parallelize(specimen, {.pipeline = {1, 1, 4}}), {}), "");
}

TEST(Pipeline, RandomGraphsKeepTheirResultsInMicroBatches) {
  const unsigned seeds = seed_count(40);
  unsigned built = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const Specimen specimen = with_numbered_names(random_graph(seed));
    const Options options = {.pipeline = {2, 1 + static_cast<int>(seed % 2), 3}};
    if (const std::string message = refusal_of(specimen, options); !message.empty()) {
      EXPECT_TRUE(message.find("whole batch") != std::string::npos || message.find("at most") != std::string::npos)
          << message;
      continue;
    }
    ++built;
    Job job = parallelize(specimen, options);
    for (Stage& stage : job.stages) stage.graph = optimize(stage.graph, DeviceKind::cpu);
    ASSERT_EQ(find_job_difference(specimen, job, {3, 7}), "");
  }
  EXPECT_GT(built, seeds / 2);
}

TEST(Pipeline, RefusalsNameTheirCause) {
  const Specimen specimen = from_text(std::string(kBatchSum) + "output 'y' %6");
  const std::vector<std::pair<Options, std::string>> cases = {
      {{.pipeline = {2, 1, 2}}, "needs the whole batch at once"},
      {{.pipeline = {2, 1, 3}}, "3 does not divide its size, 8"},
      {{.pipeline = {6, 1, 1}}, "needs 6 parts, and the model can be cut into at most 5"},
      {{.pipeline = {1, 2, 1}}, "add --stages"},
      {{.pipeline = {3, 1, 1}, .cuts = {"t1"}}, "--cut matches 1 of the model's tensors"},
      {{.pipeline = {2, 1, 1}, .cuts = {"t6"}}, "leaves nothing to compute after it"},
      {{.pipeline = {2, 1, 1}, .cuts = {"layer*"}}, "the pattern 'layer*' matches nothing"},
      {{.mesh = {{{"stage", 2}}}, .pipeline = {2, 1, 1}}, "another name"},
  };
  for (const auto& [options, cause] : cases) {
    const std::string message = refusal_of(specimen, options);
    EXPECT_TRUE(message.find(cause) != std::string::npos) << cause << "\n" << message;
  }
}

}  // namespace
}  // namespace preheat::parallel
