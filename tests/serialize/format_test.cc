#include "serialize/format.h"

#include <cmath>
#include <functional>
#include <random>

#include "serialize/exprs.h"
#include "sketch.h"

namespace preheat {
namespace {

void name_blob(pb::Blob& blob, uint64_t size) {
  blob.set_sha256(std::string(64, 'a'));
  blob.set_xxh3(std::string(32, '0'));
  blob.set_size(size);
}

// Buffers: 0 is the input, 1 a weight, 2 in the arena and 3 the output.
pb::Program stored_program() {
  Sketch s;
  const uint32_t n = s.dim("n", 1, 8);
  const uint32_t one = s.constant(1);
  const uint32_t x = s.input("x\xff is not UTF-8", {n}, 32);
  const uint32_t w = s.buffer(32, pb::Buffer::WEIGHT, 0, 256);
  const uint32_t t = s.buffer(32);
  s.launch("first", {x, w}, {t}).set_record_event(0);
  s.launch("second", {t}, {s.output("y", {s.expr(pb::Expr::MUL, n, one)}, 32)}).add_wait_events(0);
  for (pb::Launch& launch : *s.plan().mutable_launches()) {
    for (const uint32_t extent : {n, one, one}) launch.add_grid_exprs(extent);
    pb::Kernel& kernel = *s.program.mutable_kernels(static_cast<int>(launch.kernel()));
    kernel.set_block_threads(32);
    kernel.set_cubin_bytes(80);
    kernel.set_module_bytes(100);
  }
  s.plan().set_events(1);
  s.plan().set_arena_bytes(256);
  name_blob(*s.program.mutable_code(), 100);
  name_blob(*s.program.add_weight_packs(), 288);
  s.program.set_format_version(kFormatVersion);
  return s.program;
}

TEST(Format, AProgramSurvivesItsStoredForm) {
  const std::string bytes = encode_program(stored_program());
  EXPECT_EQ(encode_program(decode_program(bytes)), bytes);
}

TEST(Format, ANewerVersionIsRefusedByName) {
  pb::Program program = stored_program();
  program.set_format_version(2);
  program.set_target("something new");
  EXPECT_TRUE(refuses(ErrorKind::invalid, "format version 2", [&] { decode_program(program.SerializeAsString()); }));
}

TEST(Format, EveryIndexSizeAndOffsetIsChecked) {
  pb::Program p;
  const auto buffer = [&](int i) { return p.mutable_plan()->mutable_buffers(i); };
  const auto launch = [&](int i) { return p.mutable_plan()->mutable_launches(i); };
  const std::pair<const char*, std::function<void()>> faults[] = {
      {"target", [&] { p.set_target("cuda"); }},
      {"digest", [&] { p.mutable_code()->set_sha256("../" + std::string(61, 'a')); }},
      {"range is empty", [&] { p.mutable_dims(0)->set_min(9); }},
      {"no input's axis", [&] { p.mutable_inputs(0)->set_shape_exprs(0, 1); }},
      {"dim that is not there", [&] { p.mutable_exprs(0)->set_a(-1); }},
      {"come before", [&] { p.mutable_exprs(2)->set_b(2); }},
      {"unknown operation", [&] { p.mutable_exprs(2)->set_op(static_cast<pb::Expr::Op>(7)); }},
      {"a check", [&] { p.add_checks()->set_value_expr(3); }},
      {"unknown dtype", [&] { p.mutable_outputs(0)->set_dtype(8); }},
      {"a shape", [&] { p.mutable_outputs(0)->add_shape_exprs(UINT32_MAX); }},
      {"one name", [&] { *p.add_inputs() = p.inputs(0); }},
      {"block", [&] { p.mutable_kernels(0)->set_block_threads(1025); }},
      {"outside the code", [&] { p.mutable_kernels(0)->set_module_offset(UINT64_MAX - 15); }},
      {"outside its module", [&] { p.mutable_kernels(0)->set_cubin_bytes(92); }},
      {"input that is not there", [&] { buffer(0)->set_index(1); }},
      {"pack that is not there", [&] { buffer(1)->set_index(1); }},
      {"outside its pack", [&] { buffer(1)->set_max_bytes(33); }},
      {"outside the arena", [&] { buffer(2)->set_offset(UINT64_MAX - 255); }},
      {"not aligned", [&] { buffer(2)->set_offset(64); }},
      {"output that is not there", [&] { buffer(3)->set_index(1); }},
      {"too large", [&] { buffer(3)->set_max_bytes(UINT64_MAX); }},
      {"together are too large", [&] { buffer(3)->set_max_bytes(kMostBytes); }},
      {"exactly one buffer", [&] { buffer(3)->set_kind(pb::Buffer::ARENA); }},
      {"kernel that is not there", [&] { launch(0)->set_kernel(2); }},
      {"parameters", [&] { launch(0)->add_buffers(0); }},
      {"buffer that is not there", [&] { launch(0)->set_buffers(0, 4); }},
      {"writes to an input", [&] { launch(0)->set_buffers(2, 1); }},
      {"grid", [&] { launch(0)->add_grid_exprs(0); }},
      {"expression that is not there", [&] { launch(0)->add_scalar_exprs(3); }},
      {"origin", [&] { launch(0)->add_origins(0); }},
      {"stream that is not there", [&] { launch(0)->set_stream(1); }},
      {"event that is not there", [&] { launch(0)->set_record_event(1); }},
      {"not been recorded", [&] { launch(0)->add_wait_events(0); }},
      {"too many streams", [&] { p.mutable_plan()->set_streams(UINT32_MAX); }},
      {"more events", [&] { p.mutable_plan()->set_events(UINT32_MAX); }},
  };
  for (const auto& [message, damage] : faults) {
    p = stored_program();
    damage();
    EXPECT_TRUE(refuses(ErrorKind::corrupt, message, [&] { decode_program(encode_program(p)); }));
  }
}

TEST(Format, EveryTruncationIsCorrupt) {
  const std::string bytes = encode_program(stored_program());
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(refuses(ErrorKind::corrupt, "", [&] { decode_program(bytes.substr(0, size)); })) << size;
  }
}

double evaluate_in_floats(const pb::Program& program, int64_t index, const std::vector<int64_t>& dims) {
  const pb::Expr& e = program.exprs(static_cast<int>(index));
  if (e.op() == pb::Expr::CONSTANT) return static_cast<double>(e.a());
  if (e.op() == pb::Expr::DIM) return static_cast<double>(dims[e.a()]);
  const double a = evaluate_in_floats(program, e.a(), dims);
  const double b = evaluate_in_floats(program, e.b(), dims);
  if (e.op() == pb::Expr::FLOOR_DIV) return b > 0 ? std::floor(a / b) : 0;
  return e.op() == pb::Expr::ADD ? a + b : e.op() == pb::Expr::MUL ? a * b : std::min(a, b);
}

TEST(Exprs, ValuesAreRightAndWithinTheirBounds) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    Sketch s;
    s.dim("a", 0, 5);
    s.dim("b", 1, 4);
    s.constant(-3);
    uint32_t last = s.constant(static_cast<int64_t>(random() % 9) - 4);
    while (last < 7) {
      const uint32_t a = random() % (last + 1);
      const uint32_t b = random() % (last + 1);
      last = s.expr(static_cast<pb::Expr::Op>(pb::Expr::ADD + random() % 4), a, b);
    }
    const std::vector<Interval> ranges = bound_exprs(s.program);
    std::vector<int64_t> values(last + 1);
    for (int64_t both = 0; both < 24; ++both) {
      const std::vector<int64_t> dims = {both % 6, 1 + both / 6};
      evaluate_exprs(s.program, dims, values);
      for (uint32_t i = 0; i <= last; ++i) {
        ASSERT_EQ(values[i], evaluate_in_floats(s.program, i, dims)) << expr_text(s.program, i);
        ASSERT_TRUE(ranges[i].low <= values[i] && values[i] <= ranges[i].high) << expr_text(s.program, i);
      }
    }
  }
}

TEST(Exprs, OverflowIsRefusedAndTextStaysShort) {
  Sketch s;
  uint32_t power = s.dim("n", 1, 2);
  while (power < 200) power = s.expr(pb::Expr::MUL, power, power);
  std::vector<int64_t> values(power + 1);
  evaluate_exprs(s.program, std::vector<int64_t>{1}, values);
  EXPECT_EQ(values.back(), 1);
  EXPECT_TRUE(
      refuses(ErrorKind::invalid, "64 bits", [&] { evaluate_exprs(s.program, std::vector<int64_t>{2}, values); }));
  EXPECT_EQ(bound_exprs(s.program).back().high, INT64_MAX);
  EXPECT_LT(expr_text(s.program, power).size(), 1000);
}

TEST(Exprs, TextHasOnlyTheBracketsThatItNeeds) {
  Sketch s;
  const uint32_t batch = s.dim("batch", 1, 8);
  const uint32_t seq = s.dim("seq", 1, 8);
  const uint32_t less = s.expr(pb::Expr::ADD, seq, s.constant(-1));
  const uint32_t half = s.expr(pb::Expr::FLOOR_DIV, less, s.constant(2));
  const uint32_t minus = s.expr(pb::Expr::MUL, s.constant(-1), less);
  EXPECT_EQ(expr_text(s.program, s.expr(pb::Expr::MUL, batch, less)), "batch*(seq - 1)");
  EXPECT_EQ(expr_text(s.program, s.expr(pb::Expr::MUL, batch, half)), "batch*((seq - 1)/2)");
  EXPECT_EQ(expr_text(s.program, s.expr(pb::Expr::ADD, batch, minus)), "batch - (seq - 1)");
  EXPECT_EQ(expr_text(s.program, s.expr(pb::Expr::MIN, less, batch)), "min(seq - 1, batch)");
}

}  // namespace
}  // namespace preheat
