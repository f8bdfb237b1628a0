// Imports a model and interprets it, which tests the importer without compiling a kernel. support/interpreter.py
// drives it:
//
//   onnx_interpret MODEL FOLDER [dim NAME MIN MAX | bind NAME SIZES FILE | input NAME SIZES FILE]...
//
// It writes the graph's text to FOLDER/graph and, unless an input is missing, output i's bytes to FOLDER/i, printing
// "DTYPE SIZES NAME" for each. Exit statuses are those of `preheat`.
#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/file.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "onnx/import.h"

namespace preheat {
namespace {

Array read_array(const OnnxModel& model, const std::string& name, const std::string& sizes, const std::string& path) {
  const std::vector<DeclaredInput> inputs = model.inputs();
  const std::string& dtype = std::ranges::find(inputs, name, &DeclaredInput::name)->dtype;
  Array array{dtype_from_name(dtype).value_or(DType::u8), {}, read_user_file(path)};
  std::istringstream words(sizes);
  for (int64_t size = 0; words >> size;) array.shape.push_back(size);
  return array;
}

int count_copied_weights(const Graph& graph, const std::vector<Bytes>& files) {
  return static_cast<int>(std::ranges::count_if(graph.nodes, [&](const Node& node) {
    return node.op == Op::weight && std::ranges::count(files, node.data->bytes.owner, &Bytes::owner) == 0;
  }));
}

void run(const std::vector<std::string>& words) {
  const std::string& path = words.at(0);
  const std::string& folder = words.at(1);
  std::vector<Bytes> files = {read_user_file(path)};
  const OnnxModel model(files[0], path);
  ImportOptions options;
  std::map<std::string, Array> given;
  for (size_t i = 2; i + 3 < words.size(); i += 4) {
    const std::string& name = words[i + 1];
    if (words[i] == "dim") {
      options.dims[name] = {std::stoll(words[i + 2]), std::stoll(words[i + 3])};
    } else {
      (words[i] == "bind" ? options.bindings : given)[name] = read_array(model, name, words[i + 2], words[i + 3]);
    }
  }
  const Graph graph = model.import(options, [&](const std::string& location) {
    return files.emplace_back(read_user_file(folder_of(path) + "/" + location));
  });
  verify_graph(graph, "the importer");
  write_file(local_file_system(), folder + "/graph",
             fmt::format("{}copied weights: {}\n", to_text(graph), count_copied_weights(graph, files)));
  if (given.size() < graph.inputs.size()) return;

  std::vector<Array> inputs;
  for (const Port& input : graph.inputs) inputs.push_back(given.at(input.name));
  const std::vector<Array> outputs = interpret(graph, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    write_file(local_file_system(), fmt::format("{}/{}", folder, i), outputs[i].bytes.view);
    std::string sizes;
    for (const int64_t size : outputs[i].shape) sizes += fmt::format("{},", size);
    fmt::print("{} {} {}\n", name_of(outputs[i].dtype), sizes, graph.outputs[i].name);
  }
}

}  // namespace
}  // namespace preheat

int main(int argc, char** argv) {
  try {
    preheat::run({argv + 1, argv + argc});
    return 0;
  } catch (const preheat::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return static_cast<int>(error.kind());
  }
}
