#include "ir/collectives.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "compile.h"
#include "cpu/compaction.h"
#include "ir/text.h"
#include "plan/plan.h"
#include "preheat/error.h"
#include "ranks/transfers.h"
#include "serialize/exprs.h"
#include "serialize/ranks.h"
#include "serialize/validate.h"

namespace preheat {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

pb::Program planned(const Graph& graph, CompileOptions options = {}) { return compile(graph, options).program; }
pb::Program planned(const std::string& text, const CompileOptions& options = {}) {
  return planned(parse_graph(text), options);
}

// "map", "AllReduce", or for a bucket "AllReduce*3".
std::vector<std::string> launches_of(const pb::Program& program, bool with_kernels = true) {
  std::vector<std::string> names;
  for (const pb::Launch& launch : program.plan().launches()) {
    const pb::Kernel& kernel = program.kernels(static_cast<int>(launch.kernel()));
    const int tensors = kernel.has_collective() ? tensors_in(launch) : 1;
    if (!kernel.has_collective() && !with_kernels) continue;
    names.push_back(kernel.implementation() + (tensors > 1 ? fmt::format("*{}", tensors) : ""));
  }
  return names;
}

// Each of `attributes` makes an AllReduce of 400 bytes that depends on no other.
std::string independent(const std::vector<std::string>& attributes) {
  std::string text = "mesh a 2\nmesh b 2\n";
  for (size_t i = 0; i < attributes.size(); ++i) {
    text += fmt::format(
        "%x{0} = input f32[100] 'x{0}'\n%a{0} = exp f32[100] %x{0}\n%r{0} = all_reduce f32[100] %a{0} {1}\n"
        "%y{0} = neg f32[100] %r{0}\noutput 'y{0}' %y{0}\n",
        i, attributes[i]);
  }
  return text;
}

TEST(Collectives, KeepTheirText) {
  const std::string text =
      "mesh s 2 stages\nmesh m 3\ndim r 0..2 coordinate(1)\n%0 = recv f32[3, 2] index(0) axes(0) tag(7)\n"
      "%1 = reduce_scatter f32[2] %0 axes(1) combine(max)\noutput 'y' %1\n";
  EXPECT_EQ(to_text(parse_graph(text)), text);
}

TEST(Collectives, CopyNothingThatIsOnlyReshaped) {
  Graph graph =
      parse_graph("mesh a 2\ndim n 1..9\n%x = input f32[2*n, 4] 'x'\n%m = input f32[n] 'm'\n%e = exp f32[2*n, 4] %x");
  Builder builder(graph);
  builder.output("y", all_gather(builder, reduce_scatter(builder, Op::add, 2, 0, {0}), 0, {0}));
  EXPECT_THAT(launches_of(planned(graph)), ElementsAre("map", "ReduceScatter", "AllGather"));
}

TEST(Buckets, CloseAtTheTensorThatCrossesTheThresholdOrWhereTheyAreTold) {
  const std::string text = independent(std::vector<std::string>(5, "axes(0)"));
  const auto buckets = [&](const CompileOptions& options) { return launches_of(planned(text, options), false); };
  EXPECT_THAT(buckets({}), ElementsAre("AllReduce*5"));
  EXPECT_THAT(buckets({.bucket_bytes = 801}), ElementsAre("AllReduce*3", "AllReduce*2"));
  EXPECT_THAT(buckets({.bucket_bytes = 800}), ElementsAre("AllReduce*2", "AllReduce*2", "AllReduce"));
  EXPECT_EQ(buckets({.bucket_bytes = 0}).size(), 5);
  EXPECT_THAT(buckets({.bucket_bytes = 1, .bucket_ends = {0}}), ElementsAre("AllReduce", "AllReduce*4"));
}

TEST(Buckets, HoldOneGroupReductionAndTag) {
  const pb::Program program =
      planned(independent({"axes(0)", "axes(1)", "axes(0) combine(max)", "axes(0) tag(1)", "axes(0)"}));
  EXPECT_THAT(launches_of(program, false),
              testing::UnorderedElementsAre("AllReduce*2", "AllReduce", "AllReduce", "AllReduce"));
}

// Joining the two of each group would make each bucket wait for the other.
TEST(Buckets, MakeNoCycleBetweenGroups) {
  const pb::Program program = planned(R"(
    mesh a 2
    mesh b 2
    %x = input f32[8] 'x'
    %p = exp f32[8] %x
    %q = sin f32[8] %x
    %pa = all_reduce f32[8] %p axes(0)
    %qb = all_reduce f32[8] %q axes(1)
    %p2 = neg f32[8] %pa
    %q2 = neg f32[8] %qb
    %pb = all_reduce f32[8] %p2 axes(1)
    %qa = all_reduce f32[8] %q2 axes(0)
    %y = add f32[8] %pb %qa
    output 'y' %y)");
  EXPECT_THAT(launches_of(program, false), ElementsAre("AllReduce", "AllReduce*2", "AllReduce"));
}

TEST(Overlap, IssuesACollectiveEarlyOnItsOwnStreamAndWaitsForItLate) {
  const pb::Program program = planned(R"(
    mesh a 2
    %x = input f32[64, 64] 'x'
    %p = exp f32[64, 64] %x
    %q = matmul f32[64, 64] %x %x
    %sum = all_reduce f32[64, 64] %p axes(0)
    %y = neg f32[64, 64] %sum
    %z = reduce f32[64] %q axes(1) combine(add)
    output 'y' %y
    output 'z' %z)");
  const std::vector<std::string> names = launches_of(program);
  ASSERT_EQ(names.size(), 5);
  EXPECT_EQ(names[1], "AllReduce");
  EXPECT_EQ(program.plan().streams(), 2);
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(program.plan().launches(i).stream(), i == 1 ? 1 : 0);
    EXPECT_EQ(program.plan().launches(i).wait_events_size(), i == 1 || i == 4 ? 1 : 0) << i;
  }
}

// At `n`, with the arena moved together as it is on the CPU.
std::vector<Transfer> transfers_of(const pb::Program& program, const pb::Launch& launch, int64_t n) {
  std::vector<int64_t> values(program.exprs_size());
  evaluate_exprs(program, {&n, 1}, values);
  const Layout layout(program, 64);
  std::vector<std::byte> block(layout.bytes());
  std::vector<void*> addresses(program.plan().buffers_size());
  Compaction(program, layout, true).place(values, block.data(), addresses);
  std::vector<Transfer> transfers;
  list_transfers(program, launch, values, addresses, 64, transfers);
  return transfers;
}

// compile() runs the plan verifier, which shares nothing with the buckets, the streams or the arena.
TEST(Buckets, LeaveRandomGraphsWithSoundPlansAndAreOneTransferAtAnySize) {
  int buckets = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Graph graph = {.mesh = {{{"a", 2}, {"b", 2}}}};
    Builder builder(graph);
    std::vector<NodeId> values = {builder.input("x", DType::f32, {builder.dim("n", {1, 70})})};
    for (int i = 0; i < 24; ++i) {
      const NodeId x = values[random() % values.size()];
      const NodeId y = builder.scalar(Op::add, {x, values[random() % values.size()]});
      const Group group = {static_cast<int>(random() % 2)};
      values.push_back(random() % 3 == 0 ? builder.scan(Op::add, y, 0) : all_reduce(builder, Op::add, y, group));
      if (random() % 2 == 0) builder.output(fmt::format("y{}", i), builder.scalar(Op::neg, {values.back()}));
    }
    const pb::Program program =
        planned(graph, {.streams = 1 + static_cast<int>(seed % 3), .bucket_bytes = 300 + seed * 9});
    verify_ranks({&program, 1});
    for (const pb::Launch& launch : program.plan().launches()) {
      if (collective_of(program, launch) == nullptr || tensors_in(launch) == 1) continue;
      ++buckets;
      const int64_t n = 1 + random() % 70;
      const std::vector<Transfer> transfers = transfers_of(program, launch, n);
      ASSERT_EQ(transfers.size(), 1);
      EXPECT_EQ(transfers[0].count, (n + 15) / 16 * 16 * (tensors_in(launch) - 1) + n);
    }
  }
  EXPECT_GT(buckets, 150);
}

std::string complaint(const std::function<void()>& verify) {
  try {
    verify();
    return "none";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(PlanVerifier, RefusesAScatteredBucketAndAGroupOnTwoStreams) {
  pb::Program scattered = planned(independent({"axes(0)", "axes(0)"}));
  pb::Plan& plan = *scattered.mutable_plan();
  plan.mutable_buffers(static_cast<int>(contiguous_runs(scattered)[0][1]))->set_offset(1 << 20);
  plan.set_arena_bytes(2 << 20);
  EXPECT_THAT(complaint([&] { verify_plan(scattered); }), HasSubstr("does not follow"));

  pb::Program split = planned(independent({"axes(0)", "axes(0)"}), {.bucket_bytes = 0});
  split.mutable_plan()->set_streams(3);
  split.mutable_plan()->mutable_launches(3)->set_stream(2);
  EXPECT_THAT(complaint([&] { verify_plan(split); }), HasSubstr("of the same group"));
}

TEST(Validation, RefusesRanksAndCollectivesThatAreIllFormed) {
  ProgramImage sound = {planned("dim r 0..1 coordinate(1)\n" + independent({"axes(0)", "axes(0)"}))};
  set_rank(sound.program, 3);
  const auto complaint_after = [&](const std::function<void(pb::Program&, pb::Kernel&, pb::Launch&)>& harm) {
    ProgramImage image = sound;
    pb::Launch& bucket = *image.program.mutable_plan()->mutable_launches(2);
    harm(image.program, *image.program.mutable_kernels(static_cast<int>(bucket.kernel())), bucket);
    return complaint([&] { validate_image(image); });
  };
#define EXPECT_AFTER(harm, words)                                                               \
  EXPECT_THAT(complaint_after([]([[maybe_unused]] auto& program, [[maybe_unused]] auto& kernel, \
                                 [[maybe_unused]] auto& launch) { harm; }),                     \
              HasSubstr(words))
  EXPECT_AFTER(, "none");
  EXPECT_AFTER(program.set_rank(4), "outside its mesh");
  EXPECT_AFTER(program.set_rank(2), "not its rank's");
  EXPECT_AFTER(program.mutable_mesh(0)->set_size(1U << 31), "too large");
  EXPECT_AFTER(program.mutable_groups(0)->add_axes(0), "not a set");
  EXPECT_AFTER(program.mutable_groups(0)->set_axes(0, 2), "not a set");
  EXPECT_AFTER(kernel.mutable_collective()->set_group(1), "not there");
  EXPECT_AFTER(kernel.mutable_collective()->set_kind(pb::Collective::RECV), "wrong number of tensors");
  EXPECT_AFTER(launch.mutable_scalar_exprs()->Clear(), "wrong number of tensors");
  EXPECT_AFTER(kernel.mutable_parameters(1)->set_dtype(7), "wrong parameters");
  EXPECT_AFTER(launch.set_buffers(0, launch.buffers(2)), "one buffer twice");
  EXPECT_AFTER(launch.mutable_buffers()->SwapElements(0, 1), "do not follow each other");
#undef EXPECT_AFTER
}

// A stage's lines, apart by semicolons, lack the name of their value, and have `%x` to send.
std::string complaint_about(const std::vector<std::string>& stages) {
  std::vector<pb::Program> programs;
  for (const std::string& lines : stages) {
    std::string text =
        fmt::format("mesh stage {} stages\nmesh m 2\ndim n 1..9\n%x = input f32[n] 'x'\n%v = ", stages.size());
    for (const char c : lines) text += c == ';' ? "\n%v = " : std::string(1, c);
    programs.push_back(planned(text));
  }
  return complaint([&] { verify_ranks(programs); });
}

std::string to(int peer, const char* more = "") {
  return fmt::format("send f32[n] %x axes(0) index({}) {};", peer, more);
}
std::string from(int peer, const char* form = "f32[n]") {
  return fmt::format("recv {} axes(0) index({});", form, peer);
}
constexpr const char* kEnd = "neg f32[n] %x";

TEST(RankVerifier, TakesARingOnlyIfSomeStageReceivesFirst) {
  EXPECT_EQ(complaint_about({to(1) + from(2) + kEnd, from(0) + to(2) + kEnd, from(1) + to(0) + kEnd}), "none");
  EXPECT_THAT(complaint_about({to(1) + from(2) + kEnd, to(2) + from(0) + kEnd, to(0) + from(1) + kEnd}),
              testing::ContainsRegex("deadlock: rank 0 is at 'Send.*rank 2 is at 'Send.*rank 4 .*waits for rank 0$"));
  EXPECT_THAT(complaint_about({to(1) + from(1) + kEnd, to(0) + from(0) + kEnd}), HasSubstr("deadlock"));
  EXPECT_THAT(complaint_about({to(0) + from(0) + kEnd, kEnd}), HasSubstr("deadlock"));
  EXPECT_THAT(complaint_about({to(1) + to(1) + kEnd, from(0) + kEnd}), HasSubstr("rank 2 has finished"));
}

TEST(RankVerifier, NamesWhatDiffers) {
  EXPECT_THAT(complaint_about({to(1) + kEnd, from(0, "f32[n + 1]") + kEnd}), HasSubstr("differ in size"));
  EXPECT_THAT(complaint_about({to(1) + kEnd, from(0, "f16[n]") + kEnd}), HasSubstr("differ in dtype"));
  EXPECT_THAT(complaint_about({to(1, "tag(1)") + kEnd, from(0) + kEnd}), HasSubstr("differ in tag"));
  EXPECT_THAT(complaint_about({to(1, "when(min(n - 1, 1))") + kEnd, from(0) + kEnd}), HasSubstr("one condition"));
  EXPECT_THAT(complaint_about({to(1) + kEnd, from(0) + kEnd, kEnd}), HasSubstr("only some ranks have the group stage"));

  const std::string sum = "all_reduce f32[n] %x axes(0)";
  const std::string gather = "all_gather f32[2, n] %x axes(0)";
  EXPECT_EQ(complaint_about({sum + ";" + gather, sum + ";" + gather}), "none");
  EXPECT_THAT(complaint_about({sum + ";" + gather, gather + ";" + sum}), HasSubstr("differ in kind"));
  EXPECT_THAT(complaint_about({sum, sum + " combine(min)"}), HasSubstr("differ in reduction"));
  const std::string everywhere = "all_reduce f32[n] %x axes(0, 1)";
  EXPECT_THAT(complaint_about({sum + ";" + everywhere, everywhere + ";" + sum}), HasSubstr("deadlock"));
  const std::string takes = "broadcast f32[n] axes(0) index(0)";
  EXPECT_THAT(complaint_about({takes, takes}), HasSubstr("nothing to give"));
  EXPECT_THAT(complaint_about({"broadcast f32[n] %x axes(0) index(1)", "broadcast f32[n] %x axes(0) index(0)"}),
              HasSubstr("or root"));
}

}  // namespace
}  // namespace preheat
