#include "tiny_programs.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/error.h"
#include "plan/plan.h"
#include "toolchain/toolchain.h"

namespace preheat {
namespace {

constexpr float kShifts[] = {1, 2, 3, 4};
constexpr uint64_t kTensorBytes = 64 * 4 * sizeof(float);

// out[i] = `value`, which may use a and b, for each i below the kernel's one scalar.
std::string map_source(bool is_cuda, const std::string& name, const std::string& value) {
  if (is_cuda) {
    return fmt::format(R"(extern "C" __global__ void {}(const float* a, const float* b, float* out, long long count) {{
      long long i = blockIdx.x * 32 + threadIdx.x;
      if (i < count) out[i] = {};
    }})",
                       name, value);
  }
  return fmt::format(R"(float powf(float, float);
    void {}(void* const* buffers, const long* scalars, long begin, long end, void* scratch) {{
      const float *a = buffers[0], *b = buffers[1];
      float* out = buffers[2];
      volatile float* staged = scratch;
      for (long i = begin * 32; i < end * 32 && i < scalars[0]; ++i) {{
        staged[15] = {};
        out[i] = staged[15];
      }}
    }})",
                     name, value);
}

ProgramImage make_branching_image(const std::string& device) {
  const bool is_cuda = device == "cuda";
  Sketch s(explicit_target(device));
  std::vector<std::string> sources;
  const uint32_t one = s.constant(1);
  const uint32_t four = s.constant(4);
  const auto map = [&](const std::string& name, const Sketch::Indices& reads, uint32_t write, uint32_t rows,
                       const std::string& value) {
    pb::Launch& launch = s.launch(name, reads, {write});
    const uint32_t count = s.expr(pb::Expr::MUL, rows, four);
    const uint32_t padded = s.expr(pb::Expr::ADD, count, s.constant(31));
    launch.add_scalar_exprs(count);
    launch.add_grid_exprs(s.expr(pb::Expr::FLOOR_DIV, padded, s.constant(32)));
    if (is_cuda) launch.mutable_grid_exprs()->Resize(3, one);
    s.program.mutable_kernels()->rbegin()->set_scratch_bytes(is_cuda ? 0 : 64);
    sources.push_back(map_source(is_cuda, name, value));
  };
  const uint32_t n = s.dim("n", 0, 64);
  const uint32_t first_row = s.expr(pb::Expr::MIN, n, one);
  const uint32_t tail_rows = s.expr(pb::Expr::ADD, n, s.expr(pb::Expr::MUL, first_row, s.constant(-1)));
  const uint32_t x = s.input("x", {n, four}, kTensorBytes);
  const uint32_t z = s.input("z", {n, four}, kTensorBytes);
  const uint32_t shifted = s.buffer(kTensorBytes);
  const uint32_t squared = s.buffer(kTensorBytes);
  const uint32_t y = s.output("y", {n, four}, kTensorBytes);
  // The second pack is larger than the loader's staging buffers, and the weight is at its end.
  const uint64_t weight_offset = 9 << 20;
  map("shift", {x, s.buffer(sizeof(kShifts), pb::Buffer::WEIGHT, 1, weight_offset)}, shifted, n, "a[i] + b[i % 4]");
  map("square", {z, z}, squared, n, is_cuda ? "a[i] * b[i]" : "powf(a[i], 2 + (a[i] - b[i]))");
  map("multiply", {shifted, squared}, y, n, "a[i] * b[i]");
  map("drop_row", {y, y}, s.output("tail", {tail_rows, four}, kTensorBytes), tail_rows, "a[i + 4]");
  assign_streams(s.program, 2);
  plan_memory(s.program, 256);
  verify_plan(s.program);

  ProgramImage image = compile_image(s.program, sources);
  std::string pack(weight_offset + sizeof(kShifts), '\x7f');
  std::memcpy(&pack[weight_offset], kShifts, sizeof(kShifts));
  image.weight_packs = {Bytes::own(std::string(100, '\x7f')), Bytes::own(std::move(pack))};
  return image;
}

}  // namespace

std::string explicit_target(const std::string& device) {
  return device == "cuda" ? "cuda:sm_80" : to_string(Target{.level = host_cpu_level()});
}

ProgramImage compile_image(pb::Program program, const std::vector<std::string>& sources) {
  const std::unique_ptr<Toolchain> toolchain = open_toolchain(parse_target(program.target()));
  std::vector<std::string> objects;
  for (const std::string& source : sources) objects.push_back(toolchain->compile(source));
  for (pb::Kernel& kernel : *program.mutable_kernels()) kernel.set_block_threads(32);
  std::string code = toolchain->link(objects, program);
  return {std::move(program), Bytes::own(std::move(code))};
}

const ProgramImage& branching_image(const std::string& device) {
  static std::map<std::string, ProgramImage> images;
  if (!images.contains(device)) images[device] = make_branching_image(device);
  return images[device];
}

// Small whole numbers keep every result exact.
Sample::Sample(int64_t rows, int seed) : rows(rows) {
  for (int i = 0; i < rows * 4; ++i) {
    x.push_back(static_cast<float>((i + seed) % 17));
    z.push_back(static_cast<float>((i * 3 + seed) % 7 + 2));
  }
}

std::vector<TensorView> Sample::inputs() const {
  return {{"z", DType::f32, {rows, 4}, z.data()}, {"x", DType::f32, {rows, 4}, x.data()}};
}

bool Sample::matches(std::span<const TensorView> outputs) const {
  std::vector<float> y;
  for (size_t i = 0; i < x.size(); ++i) y.push_back((x[i] + kShifts[i % 4]) * z[i] * z[i]);
  const auto is = [&](const TensorView& output, const std::string& name, int64_t from_row) {
    return output.name == name && output.dtype == DType::f32 &&
           output.shape == std::vector<int64_t>{rows - from_row, 4} &&
           std::equal(y.begin() + from_row * 4, y.end(), static_cast<const float*>(output.data));
  };
  return outputs.size() == 2 && is(outputs[0], "y", 0) && is(outputs[1], "tail", std::min<int64_t>(rows, 1));
}

}  // namespace preheat
