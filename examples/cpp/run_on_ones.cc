// Runs a built model that has one f32 input, on ones at the largest size, and prints the sum of each f32 output.
#include <preheat/preheat.h>

#include <functional>
#include <iostream>
#include <numeric>

namespace {

int64_t element_count(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

void run_on_ones(const preheat::Model& model) {
  const preheat::TensorInfo& expected = model.inputs().at(0);
  preheat::TensorView input = {.name = expected.name, .dtype = preheat::DType::f32};
  for (const preheat::Axis& axis : expected.shape) input.shape.push_back(axis.range.max);
  const std::vector<float> ones(element_count(input.shape), 1);
  input.data = ones.data();

  preheat::Context context(model);
  for (const preheat::TensorView& output : context.run({&input, 1})) {
    if (output.dtype != preheat::DType::f32) continue;
    const auto* values = static_cast<const float*>(output.data);
    std::cout << output.name << " sums to " << std::accumulate(values, values + element_count(output.shape), 0.0)
              << " on " << model.target() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::cerr << "usage: run_on_ones MODEL.onnx|TAG|DIGEST [TARGET]\n";
    return 2;
  }
  try {
    run_on_ones(preheat::Model::load(argv[1], {.target = argc == 3 ? argv[2] : ""}));
  } catch (const preheat::Error& error) {
    std::cerr << error.what() << '\n';
    return static_cast<int>(error.kind());
  }
}
