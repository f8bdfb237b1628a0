#include "build/set_weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/replacement.h"
#include "base/suggest.h"
#include "onnx/model_editor.h"
#include "tensor_files/checkpoint.h"

namespace preheat {
namespace {

// Two files cannot be replaced at once, and the untrained model may be the only copy.
void refuse_to_overwrite(const std::string& source, const std::string& output) {
  const std::optional<std::string> real = user_file_system().resolve(output);
  if (!real || real != user_file_system().resolve(source)) return;
  fail(ErrorKind::invalid, "{} is a file of the model itself; give the output another name", quote(output));
}

std::vector<std::string> replace_all(ModelEditor& editor, std::span<const TensorView> weights) {
  const std::vector<std::string> known = editor.initializers();
  std::vector<std::string> replaced;
  for (const TensorView& weight : weights) {
    if (std::ranges::binary_search(known, weight.name)) {
      editor.replace(weight);
      replaced.push_back(weight.name);
    } else if (!weight.name.starts_with(kOptimizerPrefix)) {
      fail(ErrorKind::invalid, "the model has no initializer {}{}; give the model that the weights were trained from",
           quote(weight.name), did_you_mean(weight.name, known));
    }
  }
  if (replaced.empty()) fail(ErrorKind::invalid, "the file of weights holds none; give a checkpoint or an export");
  return replaced;
}

}  // namespace

WrittenModel set_weights(const Cache& cache, const std::string& model_path, std::span<const TensorView> weights,
                         const std::string& output_path) {
  ModelFiles files(cache.memo(), model_path);
  const OnnxModel checked(files.onnx(), model_path);
  refuse_to_overwrite(model_path, output_path);
  ModelEditor editor(files.onnx().view);
  WrittenModel written = {.replaced = replace_all(editor, weights)};

  const std::string data_path = output_path + ".data";
  std::set<std::string> opened;
  const auto read = [&](const std::string& location) {
    if (opened.insert(location).second) files.add_external_data({&location, 1});
    return files.external_data(location);
  };
  for (const std::string& location : checked.external_locations())
    refuse_to_overwrite(folder_of(model_path) + "/" + location, data_path);

  Replacement model(output_path);
  std::optional<Replacement> data;
  editor.gather_external_data(read, file_name_of(data_path),
                              [&](std::string_view bytes) { (data ? *data : data.emplace(data_path)).append(bytes); });
  model.append(editor.encode());
  if (data) {
    data->commit();
    written.external_data = data_path;
  }
  model.commit();
  return written;
}

}  // namespace preheat
