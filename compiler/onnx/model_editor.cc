#include "onnx/model_editor.h"

#include <fmt/ranges.h>

#include <charconv>
#include <limits>

#include "base/dtype.h"
#include "base/error.h"
#include "base/float_conversion.h"
#include "base/tensor_bytes.h"
#include "onnx_schema.pb.h"

namespace preheat {
namespace {

using TensorVisitor = std::function<void(onnx_pb::TensorProto&)>;

// Runtimes map a large tensor in place if it starts on a page.
constexpr uint64_t kLeastMappedBytes = 64 << 10;
constexpr uint64_t kMappedAlignment = 4096;
constexpr uint64_t kCopiedAlignment = 64;

void visit_tensors(onnx_pb::GraphProto& graph, const TensorVisitor& visit);

void visit_tensors(onnx_pb::SparseTensorProto& sparse, const TensorVisitor& visit) {
  if (sparse.has_values()) visit(*sparse.mutable_values());
  if (sparse.has_indices()) visit(*sparse.mutable_indices());
}

void visit_tensors(onnx_pb::NodeProto& node, const TensorVisitor& visit) {
  for (onnx_pb::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_t()) visit(*attribute.mutable_t());
    if (attribute.has_g()) visit_tensors(*attribute.mutable_g(), visit);
    if (attribute.has_sparse_tensor()) visit_tensors(*attribute.mutable_sparse_tensor(), visit);
    for (onnx_pb::TensorProto& tensor : *attribute.mutable_tensors()) visit(tensor);
    for (onnx_pb::GraphProto& graph : *attribute.mutable_graphs()) visit_tensors(graph, visit);
  }
}

void visit_tensors(onnx_pb::GraphProto& graph, const TensorVisitor& visit) {
  for (onnx_pb::TensorProto& tensor : *graph.mutable_initializer()) visit(tensor);
  for (onnx_pb::SparseTensorProto& sparse : *graph.mutable_sparse_initializer()) visit_tensors(sparse, visit);
  for (onnx_pb::NodeProto& node : *graph.mutable_node()) visit_tensors(node, visit);
}

std::vector<int64_t> dims_of(const onnx_pb::TensorProto& tensor) {
  return {tensor.dims().begin(), tensor.dims().end()};
}

Bytes in_type_of(const onnx_pb::TensorProto& tensor, const TensorView& values) {
  const std::string_view bytes = {static_cast<const char*>(values.data), *tensor_bytes(values.dtype, values.shape)};
  const auto dtype = static_cast<DType>(tensor.data_type());
  return dtype == values.dtype ? Bytes{bytes} : Bytes::own(convert_floats(bytes, values.dtype, dtype));
}

Bytes old_external_bytes(const onnx_pb::TensorProto& tensor, const ExternalDataReader& read) {
  std::map<std::string, std::string> entries;
  for (const auto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
  const auto number = [&](const char* key, uint64_t value) {
    const std::string& text = entries[key];
    std::from_chars(text.data(), text.data() + text.size(), value);
    return value;
  };
  const Bytes file = read(entries["location"]);
  const uint64_t offset = number("offset", 0);
  const std::optional<DType> dtype = dtype_from_number(tensor.data_type());
  const uint64_t rest = file.view.size() - std::min<uint64_t>(offset, file.view.size());
  const uint64_t length = number("length", dtype ? tensor_bytes(*dtype, dims_of(tensor)).value_or(rest) : rest);
  if (offset > file.view.size() || length > rest) {
    fail(ErrorKind::invalid, "{} ends inside the tensor {}; download or export the model again",
         quote(entries["location"]), quote(tensor.name()));
  }
  return {file.view.substr(offset, length), file.owner};
}

}  // namespace

struct ModelEditor::Contents {
  onnx_pb::ModelProto model;
  std::map<std::string, onnx_pb::TensorProto*> initializers;
  std::map<const onnx_pb::TensorProto*, TensorView> new_external;
};

ModelEditor::ModelEditor(std::string_view file) : contents_(std::make_unique<Contents>()) {
  if (!contents_->model.ParseFromArray(file.data(), static_cast<int>(file.size())))
    fail(ErrorKind::invalid, "the model has a damaged tensor; download or export it again");
  for (onnx_pb::TensorProto& tensor : *contents_->model.mutable_graph()->mutable_initializer())
    contents_->initializers[tensor.name()] = &tensor;
}

ModelEditor::~ModelEditor() = default;

std::vector<std::string> ModelEditor::initializers() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : contents_->initializers) names.push_back(name);
  return names;
}

void ModelEditor::replace(const TensorView& values) {
  onnx_pb::TensorProto& tensor = *contents_->initializers.at(values.name);
  const std::optional<DType> dtype = dtype_from_number(tensor.data_type());
  if (!dtype || (dtype != values.dtype && !(is_float(*dtype) && is_float(values.dtype))) ||
      dims_of(tensor) != values.shape) {
    fail(ErrorKind::invalid,
         "the initializer {} is {} [{}], and its new values are {} [{}]; give the model that they were trained from",
         quote(values.name), dtype ? name_of(*dtype) : "of another type", fmt::join(tensor.dims(), ", "),
         name_of(values.dtype), fmt::join(values.shape, ", "));
  }
  if (tensor.data_location() == onnx_pb::TensorProto::EXTERNAL) {
    contents_->new_external[&tensor] = values;
    return;
  }
  tensor.clear_float_data();
  tensor.clear_double_data();
  tensor.clear_int32_data();
  tensor.clear_int64_data();
  tensor.clear_uint64_data();
  tensor.set_raw_data(std::string(in_type_of(tensor, values).view));
}

void ModelEditor::gather_external_data(const ExternalDataReader& read, const std::string& location,
                                       const std::function<void(std::string_view)>& append) {
  uint64_t end = 0;
  const TensorVisitor move = [&](onnx_pb::TensorProto& tensor) {
    if (tensor.data_location() != onnx_pb::TensorProto::EXTERNAL) return;
    const auto given = contents_->new_external.find(&tensor);
    const Bytes bytes =
        given != contents_->new_external.end() ? in_type_of(tensor, given->second) : old_external_bytes(tensor, read);
    const uint64_t padding = -end % (bytes.view.size() >= kLeastMappedBytes ? kMappedAlignment : kCopiedAlignment);
    append(std::string(padding, '\0'));
    append(bytes.view);
    tensor.clear_external_data();
    const auto set = [&](const char* key, const std::string& value) {
      onnx_pb::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    };
    set("location", location);
    set("offset", std::to_string(end + padding));
    set("length", std::to_string(bytes.view.size()));
    end += padding + bytes.view.size();
  };
  visit_tensors(*contents_->model.mutable_graph(), move);
  for (onnx_pb::FunctionProto& function : *contents_->model.mutable_functions()) {
    for (onnx_pb::NodeProto& node : *function.mutable_node()) visit_tensors(node, move);
  }
}

std::string ModelEditor::encode() const {
  if (contents_->model.ByteSizeLong() > std::numeric_limits<int>::max())
    fail(ErrorKind::invalid, "the model would be larger than the 2 GiB that one can be; save it with external data");
  return contents_->model.SerializeAsString();
}

}  // namespace preheat
