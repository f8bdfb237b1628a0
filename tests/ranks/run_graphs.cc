// One rank of a job whose graphs are written by hand: mpirun -n N run_graphs TARGET FILE...
// The .txt files are the stages' graphs. Each other file has the inputs of one run, whose outputs go to FILE.RANK.
#include <algorithm>
#include <fstream>
#include <iostream>

#include "base/file.h"
#include "base/launcher.h"
#include "compile.h"
#include "ir/text.h"
#include "loader/model.h"
#include "plan/plan.h"
#include "serialize/ranks.h"
#include "tensor_files/tensor_files.h"
#include "toolchain/assemble.h"

namespace preheat {
namespace {

Model load_own_stage(const Target& target, std::span<const std::string> files, int rank) {
  std::vector<Compilation> stages;
  std::vector<pb::Program> programs;
  for (const std::string& file : files) {
    if (!file.ends_with(".txt")) continue;
    stages.push_back(compile(parse_graph(read_user_file(file).view), {.target = target, .streams = 2}));
    programs.push_back(stages.back().program);
  }
  verify_ranks(programs);
  const Mesh mesh = mesh_of(programs[0]);
  const auto axis = static_cast<int>(std::ranges::find(mesh.axes, true, &MeshAxis::is_stages) - mesh.axes.begin());
  Compilation& own = stages[stages.size() == 1 ? 0 : mesh.coordinate(rank, axis)];
  set_rank(own.program, rank);
  return load_image(assemble(std::move(own), *open_toolchain(target)));
}

void run(const Target& target, std::span<const std::string> files) {
  const int rank = launched_place().value().rank;
  Context context(load_own_stage(target, files, rank));
  for (const std::string& file : files) {
    if (file.ends_with(".txt")) continue;
    const std::vector<HostTensor> tensors = decode_safetensors(read_user_file(file), file);
    std::vector<TensorView> inputs;
    for (const HostTensor& tensor : tensors) inputs.push_back(tensor.view());
    std::ofstream(file + "." + std::to_string(rank)) << encode_safetensors(context.run(inputs));
  }
}

}  // namespace
}  // namespace preheat

int main(int count, char** words) {
  const std::vector<std::string> arguments(words, words + count);
  try {
    preheat::run(preheat::parse_target(arguments.at(1)), std::span(arguments).subspan(2));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
