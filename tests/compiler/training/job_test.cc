// Steps on many ranks against the step on one, in an interpreter whose sends block.
#include <gtest/gtest.h>

#include <algorithm>

#include "compile.h"
#include "ir/builder.h"
#include "lessons.h"
#include "random_graph.h"
#include "sketch.h"

namespace preheat::training {
namespace {

using parallel::mesh_of;
using parallel::PipelineShape;
using parallel::Schedule;

constexpr Schedule kSchedules[] = {Schedule::gpipe, Schedule::one_for_one, Schedule::one_for_one_low_memory};

std::string text_of(const parallel::Stage& stage) {
  std::string text;
  for (const parallel::Slot& slot : stage.slots) {
    text += std::string(text.empty() ? "" : " ") + (slot.is_backward ? "B" : "F") + std::to_string(slot.chunk) + "." +
            std::to_string(slot.micro_batch);
  }
  return text;
}

// Layers over x[n, 2]. Each has one wide activation that its backward pass needs. The first is added to the last, and
// with `ties` they have one weight.
parallel::Specimen layers(int count, int width = 3, bool ties = false) {
  const std::string wide = std::to_string(width);
  std::string text = "dim n 1..7200\n%h0 = input f32[n, 2] 'x'\n";
  for (int i = 1; i <= count; ++i) {
    std::string layer = "%u# = weight f32[2, " + wide + "]\n%d# = weight f32[" + wide + ", 2]\n%a# = matmul f32[n, " +
                        wide + "] %h" + std::to_string(i - 1) + (ties && i == count ? " %u1" : " %u#") +
                        "\n%h# = matmul f32[n, 2] %a# %d#\n";
    for (size_t at = 0; (at = layer.find('#')) != std::string::npos;) layer.replace(at, 1, std::to_string(i));
    text += layer;
  }
  parallel::Specimen lesson =
      lesson_from(parallel::from_text(text + "%y = add f32[n, 2] %h1 %h" + std::to_string(count) + "\noutput 'y' %y"));
  lesson.graph.outputs.erase(lesson.graph.outputs.begin());
  return lesson;
}

parallel::Options cut_between_layers(const PipelineShape& shape) {
  parallel::Options options = {.pipeline = shape};
  for (int part = 1; part < shape.parts(); ++part) options.cuts.push_back("t" + std::to_string(4 * part));
  return options;
}

template <typename Visit>
void for_each_shape(const Visit& visit) {
  for (int stages = 2; stages <= 6; ++stages) {
    for (int chunks = 1; chunks <= 3; ++chunks) {
      for (int micro_batches = stages; micro_batches <= 3 * stages; ++micro_batches) {
        for (const Schedule schedule : kSchedules) {
          if (schedule == Schedule::gpipe && micro_batches != stages + 1) continue;  // it depends on M least
          SCOPED_TRACE(testing::Message() << stages << " " << chunks << " " << micro_batches << " " << int(schedule));
          visit(PipelineShape{stages, chunks, micro_batches, schedule});
        }
      }
    }
  }
}

int live_activations(const PipelineShape& shape, int stage) {
  const int turns = shape.micro_batches * shape.chunks;
  const int later = (shape.stages - stage - 1) * (shape.schedule == Schedule::one_for_one ? 2 : 1);
  const int lead = (shape.stages + shape.micro_batches % shape.stages) * (shape.chunks - 1) + later;
  return shape.schedule == Schedule::gpipe ? turns : std::min(lead + 1, turns);
}

TEST(TrainingSchedule, EqualsTheWorkedOnes) {
  const std::string last =
      "F0.0 F0.1 F0.2 F1.0 B1.0 F1.1 B1.1 F1.2 B1.2 F0.3 B0.0 F0.4 B0.1 F1.3 B0.2 F1.4 B1.3 B1.4 B0.3 B0.4";
  const parallel::Job usual = step_of(layers(4), {.pipeline = {2, 2, 5, Schedule::one_for_one}});
  EXPECT_EQ(text_of(usual.stages[0]),
            "F0.0 F0.1 F0.2 F1.0 F1.1 F1.2 B1.0 F0.3 B1.1 F0.4 B1.2 F1.3 B0.0 F1.4 B0.1 B0.2 B1.3 B1.4 B0.3 B0.4");
  EXPECT_EQ(text_of(usual.stages[1]), last);
  const parallel::Job low = step_of(layers(4), {.pipeline = {2, 2, 5, Schedule::one_for_one_low_memory}});
  EXPECT_EQ(text_of(low.stages[0]),
            "F0.0 F0.1 F0.2 F1.0 F1.1 B1.0 F1.2 B1.1 F0.3 B1.2 F0.4 B0.0 F1.3 B0.1 F1.4 B0.2 B1.3 B1.4 B0.3 B0.4");
  EXPECT_EQ(text_of(low.stages[1]), last);
  EXPECT_EQ(text_of(step_of(layers(4), {.pipeline = {2, 1, 2, Schedule::gpipe}}).stages[1]), "F0.0 F0.1 B0.0 B0.1");
}

TEST(TrainingSchedule, EveryOneFinishesWithBlockingSends) {
  for_each_shape([](const PipelineShape& shape) {
    ASSERT_EQ(find_step_difference(layers(shape.parts(), 3, true), cut_between_layers(shape), {shape.micro_batches}),
              "");
  });
}

// Everything but the wide activations is small beside one of them.
TEST(TrainingSchedule, TheArenaHoldsTheStatedNumberOfActivations) {
  constexpr int kWidth = 512;
  for_each_shape([](const PipelineShape& shape) {
    if (seed_count(1) == 1 && (shape.stages * 7 + shape.chunks * 3 + shape.micro_batches) % 23 != 0) return;
    const parallel::Job job = step_of(layers(shape.parts(), kWidth), cut_between_layers(shape));
    for (int stage = 0; stage < shape.stages; ++stage) {
      const uint64_t arena =
          compile(job.stages[stage].graph, {.keeps_order = job.keeps_order}).program.plan().arena_bytes();
      const uint64_t rows = job.stages[stage].graph.dims[0].range.high / shape.micro_batches;
      EXPECT_EQ(arena / (rows * kWidth * sizeof(double)), live_activations(shape, stage)) << "stage " << stage;
    }
  });
}

TEST(TrainingJob, MatchesOneDeviceHoweverItIsSplit) {
  const std::vector<parallel::Options> ways = {{mesh_of(2, 0)},
                                               {mesh_of(0, 4), "auto"},
                                               {mesh_of(3, 2), "auto"},
                                               {.pipeline = {1, 1, 3}},
                                               {mesh_of(2, 2), "auto", {2, 2, 3}},
                                               {mesh_of(0, 2), R"({"tensors": {"0.mixed": [null, "model", null]}})"},
                                               {mesh_of(0, 2), R"({"tensors": {"0.y": [null, null, "model"]}})"}};
  for (const bool is_fused : {false, true}) {
    const parallel::Specimen lesson =
        lesson_from(parallel::transformer({.layers = 2, .fuses_projections = is_fused, .merges_heads = is_fused}));
    Settings settings = plain_settings();
    if (is_fused) {
      settings.optimizer = {.kind = Optimizer::Kind::adamw, .epsilon = 1e-3, .weight_decay = 0.1, .is_sharded = true};
      settings.clip_norm = 0.01;
      settings.recomputes = true;
    }
    for (size_t i = 0; i < ways.size(); ++i)
      EXPECT_EQ(find_step_difference(lesson, ways[i], {6, 2}, settings), "") << i << " " << is_fused;
  }
}

TEST(TrainingJob, ATensorParallelBlockHasTwoAllReducesEachWay) {
  const parallel::Specimen lesson = lesson_from(parallel::transformer({}), true);
  const Graph graph = step_of(lesson, {mesh_of(0, 2), "auto"}).stages[0].graph;
  EXPECT_EQ(
      std::ranges::count_if(graph.nodes, [](const Node& one) { return is_collective(one.op) && one.rank() == 3; }), 4);
}

TEST(TrainingJob, EachGradientIsSummedOnceAfterAccumulation) {
  Settings settings = plain_settings();
  settings.accumulation_steps = 3;
  const auto count = [&](Op op) {
    const Graph graph = step_of(layers(2), {mesh_of(2, 0)}, settings).stages[0].graph;
    return std::ranges::count_if(graph.nodes, [&](const Node& one) { return one.op == op && one.rank() >= 2; });
  };
  EXPECT_EQ(count(Op::all_reduce), 4);
  settings.optimizer.is_sharded = true;
  EXPECT_EQ(count(Op::all_reduce), 0);
  EXPECT_EQ(count(Op::reduce_scatter), 4);
  EXPECT_EQ(count(Op::all_gather), 4);
  EXPECT_EQ(find_step_difference(layers(2), {mesh_of(2, 0)}, {12}, settings), "");
}

TEST(TrainingJob, BucketsOfGradientsOverlapTheBackwardPassAndTheUpdate) {
  constexpr int kWidth = 4096;
  constexpr uint64_t kLayerBytes = sizeof(double) * 4 * kWidth;
  const Graph graph = step_of(layers(6, kWidth), {mesh_of(2, 0)}).stages[0].graph;
  const pb::Program program = compile(graph, {.bucket_bytes = 2 * kLayerBytes}).program;
  std::vector<int> passes_during;  // kernels between the start of each bucket and the first that waits for it
  int updates_during_last = 0;
  const auto& launches = program.plan().launches();
  const auto kernel_of = [&](const pb::Launch& launch) { return program.kernels(static_cast<int>(launch.kernel())); };
  for (auto bucket = launches.begin(); bucket != launches.end(); ++bucket) {
    if (!kernel_of(*bucket).has_collective() || bucket->bytes() < 2 * kLayerBytes) continue;
    passes_during.push_back(0);
    updates_during_last = 0;
    for (auto next = bucket + 1; std::ranges::count(next->wait_events(), bucket->record_event()) == 0; ++next) {
      ASSERT_NE(next + 1, launches.end());
      if (kernel_of(*next).has_collective()) continue;
      ++(kernel_of(*next).implementation() == "update" ? updates_during_last : passes_during.back());
    }
  }
  ASSERT_EQ(passes_during.size(), 3);
  EXPECT_GE(passes_during[0], 16);
  EXPECT_GE(passes_during[1], 8);
  EXPECT_GE(updates_during_last, 8);
}

TEST(TrainingJob, RandomGraphsKeepTheirGradientsOnAMesh) {
  for (unsigned seed = 0; seed < seed_count(30); ++seed) {
    const parallel::Specimen lesson = lesson_from({random_graph(seed)}, true);
    Settings settings = plain_settings();
    settings.optimizer.is_sharded = settings.recomputes = seed % 2 == 0;
    EXPECT_EQ(find_step_difference(lesson, {mesh_of(2, 0)}, {2, 5}, settings), "") << seed;
  }
}

TEST(TrainingJob, RefusesWhatMicroBatchesWouldChange) {
  parallel::Specimen lesson = layers(2);
  NodeId& loss = lesson.graph.outputs.back().node;
  loss = Builder(lesson.graph).scalar(Op::exp, {loss});
  EXPECT_EQ(find_step_difference(lesson, {mesh_of(2, 0)}, {4}), "");
  EXPECT_TRUE(
      refuses(ErrorKind::invalid, "a sum or a mean over the batch", [&] { step_of(lesson, {.pipeline = {2, 1, 2}}); }));
  EXPECT_TRUE(
      refuses(ErrorKind::invalid, "--micro-batches 3 or more", [&] { step_of(lesson, {.pipeline = {3, 1, 2}}); }));
}

}  // namespace
}  // namespace preheat::training
