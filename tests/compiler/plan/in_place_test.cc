// Plans whose buffers are changed in place: by a loop, or beside readers on other streams.
#include "plan/plan.h"
#include "sketch.h"

namespace preheat {
namespace {

constexpr uint64_t kBytes = 256;

void update(Sketch& sketch, const std::string& name, uint32_t from, uint32_t buffer) {
  sketch.launch(name, {from}, {buffer});
  sketch.program.mutable_kernels()->rbegin()->mutable_parameters(1)->set_updated(true);
}

void add_step(Sketch& sketch, pb::HostStep::Kind kind) {
  pb::HostStep& step = *sketch.plan().add_steps();
  step.set_kind(kind);
  step.set_launches(sketch.plan().launches_size());
}

// In launch order alone, `invariant` is dead before `late` is written, and `early` before `stack` is.
struct LoopSketch : Sketch {
  const uint32_t invariant = buffer(kBytes);
  const uint32_t early = buffer(kBytes);
  const uint32_t middle = buffer(kBytes);
  const uint32_t late = buffer(kBytes);
  const uint32_t stack = buffer(kBytes);

  LoopSketch() {
    launch("before", {}, {invariant});
    add_step(*this, pb::HostStep::LOOP);
    launch("first", {invariant}, {early});
    launch("second", {early}, {middle});
    launch("third", {middle}, {late});
    update(*this, "push", late, stack);
    add_step(*this, pb::HostStep::REPEAT);
    launch("after", {stack}, {output("y", {}, kBytes)});
    plan_memory(program, kBytes);
  }

  void place_apart() {
    for (int b = 0; b < plan().buffers_size(); ++b) plan().mutable_buffers(b)->set_offset(b * kBytes);
    plan().set_arena_bytes(plan().buffers_size() * kBytes);
  }

  void overlay(uint32_t moved, uint32_t onto) {
    place_apart();
    plan().mutable_buffers(static_cast<int>(moved))->set_offset(onto * kBytes);
  }
};

TEST(Loop, WhatOutlastsATripKeepsItsBytes) {
  LoopSketch sketch;
  verify_plan(sketch.program);
  EXPECT_EQ(sketch.plan().arena_bytes(), 4 * kBytes);

  const auto verify = [&] { verify_plan(sketch.program); };
  sketch.overlay(sketch.late, sketch.early);
  verify();
  sketch.overlay(sketch.late, sketch.invariant);
  EXPECT_TRUE(refuses(ErrorKind::corrupt, "'third' (launch 3) writes buffer 3 over buffer 0", verify));
  sketch.overlay(sketch.stack, sketch.early);
  EXPECT_TRUE(refuses(ErrorKind::corrupt, "does not last from trip to trip", verify));
}

TEST(Update, WaitsForTheReadersOfTheOldValue) {
  Sketch sketch;
  const uint32_t x = sketch.input("x", {}, kBytes);
  const uint32_t state = sketch.buffer(kBytes, pb::Buffer::STATE);
  for (const char* name : {"left", "right"}) sketch.launch(name, {state}, {sketch.output(name, {}, kBytes)});
  update(sketch, "advance", x, state);
  assign_streams(sketch.program, 3);
  ASSERT_GT(sketch.plan().streams(), 1);
  verify_plan(sketch.program);

  sketch.plan().mutable_launches(2)->clear_wait_events();
  EXPECT_TRUE(refuses(ErrorKind::corrupt, "'advance' (launch 2) changes buffer 1 and does not wait",
                      [&] { verify_plan(sketch.program); }));
}

TEST(Segment, NeedsEachOfItsCopies) {
  Sketch sketch;
  const uint32_t before = sketch.buffer(kBytes);
  const uint32_t after = sketch.buffer(kBytes);
  sketch.launch("gpu", {}, {before});
  sketch.launch("host", {before}, {after});
  sketch.launch("gpu_again", {after}, {sketch.output("y", {}, kBytes)});
  sketch.program.mutable_kernels(1)->set_on_host(true);
  plan_segments(sketch.program);
  plan_memory(sketch.program, kBytes);
  verify_plan(sketch.program);

  const auto verify = [&] { verify_plan(sketch.program); };
  sketch.plan().mutable_segments(0)->clear_uploads();
  EXPECT_TRUE(refuses(ErrorKind::corrupt, "not copied to the GPU", verify));
  sketch.plan().mutable_segments(0)->clear_downloads();
  EXPECT_TRUE(refuses(ErrorKind::corrupt, "not copied to the host", verify));
}

}  // namespace
}  // namespace preheat
