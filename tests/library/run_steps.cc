// Drives one Context: run_steps REF TARGET graph|streams STEP...
// A step is "reset", or a .safetensors file of inputs. The outputs and states go to FILE.out, or the refusal to
// FILE.error. For a model that trains it may also be save:FILE, restore:FILE, export:FILE, or "steps", which prints
// them.
#include <fstream>
#include <iostream>

#include "base/file.h"
#include "preheat/preheat.h"
#include "tensor_files/tensor_files.h"

namespace preheat {
namespace {

void take_step(Context& context, const std::string& step) {
  if (step == "reset") return context.reset();
  const std::string file = step.substr(step.find(':') + 1);
  if (step.starts_with("save:")) return context.save_state(file);
  if (step.starts_with("restore:")) return context.restore_state(file);
  if (step.starts_with("export:")) return context.export_weights(file);
  if (step == "steps") {
    std::cout << context.steps() << '\n';
    return;
  }
  const std::vector<HostTensor> tensors = decode_safetensors(read_user_file(step), step);
  std::vector<TensorView> inputs;
  for (const HostTensor& tensor : tensors) inputs.push_back(tensor.view());
  try {
    const std::span<const TensorView> outputs = context.run(inputs);
    std::vector<TensorView> all(outputs.begin(), outputs.end());
    for (const TensorView& state : context.read_states()) all.push_back(state);
    std::ofstream(step + ".out") << encode_safetensors(all);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    std::ofstream(step + ".error") << error.what();
  }
}

}  // namespace
}  // namespace preheat

int main(int count, char** words) {
  const std::vector<std::string> arguments(words, words + count);
  try {
    const auto model = preheat::Model::load(arguments.at(1), {.target = arguments.at(2)});
    preheat::Context context(model, {.use_graph = arguments.at(3) == "graph"});
    for (const std::string& step : std::span(arguments).subspan(4)) preheat::take_step(context, step);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
