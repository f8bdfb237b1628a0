#include "build/source_model.h"

#include <algorithm>

#include "base/error.h"
#include "onnx/outline.h"
#include "training/trainable.h"

namespace preheat {

SourceModel::SourceModel(const Cache& cache, const std::string& path)
    : name_(file_name_of(path)), files_(cache.memo(), path), onnx_(files_.onnx(), path) {
  files_.add_external_data(onnx_.external_locations());
}

Graph SourceModel::import(const pb::Request& request, const std::map<std::string, TensorView>& bindings,
                          Names* names) const {
  const ProgramOptions given = options_of(request);
  ImportOptions options = {.shapes = given.shapes,
                           .kept = {given.kept.begin(), given.kept.end()},
                           .states = given.states,
                           .most_trips = given.max_trips,
                           .custom_ops = given.custom_ops};
  for (const auto& [name, range] : given.dims) options.dims[name] = {range.min, range.max};
  Names own_names;
  if (!request.training().empty()) {
    const training::Settings settings = training::parse_settings(request.training());
    const auto trains_scalar = [settings](const std::string& name) { return training::trains_scalar(settings, name); };
    options.training = {trains_scalar, settings.seed};
    if (names == nullptr) names = &own_names;
  }
  for (const pb::Binding& binding : request.bindings()) {
    // A copy, since the values may lie in a mapped file that changes.
    TensorView tensor = bindings.at(binding.input());
    const Bytes values = Bytes::own(std::string(data_of(tensor)));
    tensor.data = values.view.data();
    if (digest_of(tensor) != binding.tensor()) {
      fail(ErrorKind::failed, "the values bound to {} changed during the build; try again", quote(binding.input()));
    }
    options.bindings[binding.input()] = {tensor.dtype, tensor.shape, values};
  }
  return onnx_.import(options, external_data_reader(), names);
}

ExternalDataReader SourceModel::external_data_reader() const {
  return [this](const std::string& location) { return files_.external_data(location); };
}

pb::Outline SourceModel::outline() const {
  const ModelOutline parts = outline_model(files_.onnx(), name_, external_data_reader());
  const auto fill = [](pb::Outline::Part& to, const OutlinePart& from) {
    to.set_name(from.name);
    to.set_form(from.form);
    to.set_content(from.content);
  };
  pb::Outline outline;
  for (const OutlinePart& part : parts.structure) fill(*outline.add_structure(), part);
  for (const OutlinePart& part : parts.weights) fill(*outline.add_weights(), part);
  return outline;
}

void SourceModel::try_import(const ProgramOptions& options) const {
  import(make_request(files_.digest(), Target(), options), options.bindings);
}

std::vector<pb::InputShape> SourceModel::signature(const pb::Request& request) const {
  std::vector<pb::InputShape> shapes;
  for (const DeclaredInput& input : onnx_.inputs()) {
    const auto is_for_input = [&](const auto& item) { return item.input() == input.name; };
    if (std::any_of(request.bindings().begin(), request.bindings().end(), is_for_input)) continue;
    const auto given = std::find_if(request.shapes().begin(), request.shapes().end(), is_for_input);
    if (given != request.shapes().end()) {
      shapes.push_back(*given);
      continue;
    }
    pb::InputShape& shape = shapes.emplace_back();
    shape.set_input(input.name);
    for (const std::string& axis : input.shape.value()) shape.add_axes(axis);
  }
  return shapes;
}

}  // namespace preheat
