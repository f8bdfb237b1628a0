#include "serialize/trained.h"

#include "serialize/ranks.h"
#include "serialize/validate.h"
#include "sketch.h"

namespace preheat {
namespace {

void add_split(pb::Trained& tensor, uint32_t mesh_axis, uint32_t axis, uint64_t run) {
  pb::Trained::Split& split = *tensor.add_splits();
  split.set_mesh_axis(mesh_axis);
  split.set_axis(axis);
  split.set_run(run);
}

pb::Trained trained_tensor(const char* name, pb::Trained::Role role, DType dtype, const std::vector<uint64_t>& shape) {
  pb::Trained tensor;
  tensor.set_name(name);
  tensor.set_role(role);
  tensor.set_dtype(static_cast<uint32_t>(dtype));
  tensor.set_model_dtype(tensor.dtype());
  tensor.mutable_shape()->Add(shape.begin(), shape.end());
  tensor.add_stages(0);
  return tensor;
}

// Rank 0 of two stages of two ranks. Buffers: 0 is half of w, 1 the count of steps, 2 the initial value of w.
pb::Program training_program() {
  Sketch s("cpu:x86-64-v3");
  store_mesh({{{"stage", 2, true}, {"model", 2}}}, *s.program.mutable_mesh());
  pb::Trained& w = *s.program.add_trained() = trained_tensor("w", pb::Trained::WEIGHT, DType::f32, {4, 8});
  add_split(w, 1, 1, 4);
  *s.program.add_trained() = trained_tensor("optimizer.step", pb::Trained::STEP, DType::i64, {});
  s.buffer(64, pb::Buffer::STATE, 0);
  s.buffer(8, pb::Buffer::STATE, 1);
  w.set_initial_buffer(s.buffer(64, pb::Buffer::WEIGHT));
  return s.program;
}

TEST(Trained, EveryFieldIsChecked) {
  ProgramImage image = {.program = training_program(), .weight_packs = {Bytes::own(std::string(64, '\0'))}};
  validate_image(image);
  pb::Program& p = image.program;
  const auto w = [&] { return p.mutable_trained(0); };
  const auto buffer = [&](int i) { return p.mutable_plan()->mutable_buffers(i); };
  const std::pair<const char*, std::function<void()>> faults[] = {
      {"one name", [&] { w()->set_name("optimizer.step"); }},
      {"unknown role", [&] { w()->set_role(static_cast<pb::Trained::Role>(9)); }},
      {"unknown dtype", [&] { w()->set_dtype(8); }},
      {"cannot be converted", [&] { w()->set_model_dtype(static_cast<uint32_t>(DType::i32)); }},
      {"too large", [&] { w()->set_shape(0, UINT64_MAX); }},
      {"too large", [&] { w()->set_shape(0, uint64_t{1} << 62); }},
      {"not one i64", [&] { p.mutable_trained(1)->add_shape(1); }},
      {"one count of steps", [&] { p.mutable_trained(1)->set_role(pb::Trained::OPTIMIZER); }},
      {"no stage", [&] { w()->clear_stages(); }},
      {"no stage", [&] { w()->set_stages(0, 2); }},
      {"another stage's", [&] { w()->set_stages(0, 1); }},
      {"axis that is not there", [&] { w()->mutable_splits(0)->set_axis(2); }},
      {"axis that is not there", [&] { w()->mutable_splits(0)->set_mesh_axis(0); }},
      {"axis that is not there", [&] { w()->mutable_splits(0)->set_mesh_axis(2); }},
      {"axis that is not there", [&] { add_split(*w(), 1, 0, 1); }},
      {"evenly", [&] { w()->mutable_splits(0)->set_run(0); }},
      {"evenly", [&] { w()->mutable_splits(0)->set_run(8); }},
      {"does not fit", [&] { buffer(0)->set_max_bytes(63); }},
      {"does not fit", [&] { buffer(0)->set_index(1); }},
      {"state that is not there", [&] { buffer(0)->set_index(2); }},
      {"initial value", [&] { w()->set_initial_buffer(0); }},
      {"initial value", [&] { w()->set_initial_buffer(UINT32_MAX); }},
      {"initial value", [&] { buffer(2)->set_max_bytes(60); }},
  };
  for (const auto& [message, damage] : faults) {
    p = training_program();
    damage();
    EXPECT_TRUE(refuses(ErrorKind::corrupt, message, [&] { validate_image(image); }));
  }
}

std::vector<uint64_t> part_of(const pb::Trained& tensor, const Mesh& mesh, int rank) {
  std::vector<uint64_t> positions;
  for_each_run(tensor, mesh, rank, [&](uint64_t in_whole, uint64_t in_part, uint64_t bytes) {
    EXPECT_EQ(in_part, positions.size());
    for (uint64_t i = 0; i < bytes; ++i) positions.push_back(in_whole + i);
  });
  return positions;
}

TEST(Trained, EachSplitDealsOutWhatThoseBeforeItHaveLeft) {
  using Positions = std::vector<uint64_t>;
  const Mesh mesh = {{{"stage", 2, true}, {"data", 2}, {"model", 2}}};
  pb::Trained line = trained_tensor("line", pb::Trained::WEIGHT, DType::u8, {12});
  add_split(line, 2, 0, 2);
  EXPECT_EQ(part_of(line, mesh, 1), (Positions{2, 3, 6, 7, 10, 11}));
  EXPECT_EQ(owners_of(line, mesh), (std::vector{0, 1}));
  add_split(line, 1, 0, 3);
  EXPECT_EQ(part_of(line, mesh, 3), (Positions{7, 10, 11}));

  pb::Trained block = trained_tensor("block", pb::Trained::WEIGHT, DType::u8, {4, 2, 2});
  block.set_stages(0, 1);
  add_split(block, 1, 1, 1);
  EXPECT_EQ(owners_of(block, mesh), (std::vector{4, 6}));
  add_split(block, 2, 0, 2);
  EXPECT_EQ(part_of(block, mesh, 7), (Positions{10, 11, 14, 15}));
}

}  // namespace
}  // namespace preheat
