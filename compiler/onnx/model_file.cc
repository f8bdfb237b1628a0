#include "onnx/model_file.h"

#include <array>
#include <charconv>
#include <limits>
#include <unordered_set>

#include "base/error.h"
#include "onnx/size_limits.h"
#include "onnx/wire.h"
#include "onnx_schema.pb.h"

namespace preheat::importer {
namespace {

using namespace std::string_view_literals;
using onnx_pb::AttributeProto;
using onnx_pb::TensorProto;

std::string type_name(int64_t onnx_type) {
  if (const auto dtype = dtype_from_number(onnx_type)) return std::string(name_of(*dtype));
  if (onnx_type == TensorProto::STRING) return "string";
  if (onnx_type == TensorProto::COMPLEX64) return "complex64";
  if (onnx_type == TensorProto::COMPLEX128) return "complex128";
  constexpr int64_t kFirstNarrow = 17;
  constexpr std::array kNarrow = {"float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",
                                  "int4",         "float4e2m1",     "float8e8m0", "uint2",          "int2"};
  if (onnx_type >= kFirstNarrow && onnx_type < kFirstNarrow + std::ssize(kNarrow)) {
    return kNarrow[onnx_type - kFirstNarrow];
  }
  return fmt::format("type {}", onnx_type);
}

// What a file that is no ONNX model looks like, and what to do about it.
std::string_view diagnose(std::string_view file) {
  if (file.empty()) return "it is empty; download or export it again";
  if (file.starts_with("version https://git-lfs"))
    return "it is a Git LFS pointer; fetch the model with `git lfs pull`";
  if (file.starts_with("PK\x03\x04")) {
    return "it is a zip archive, as PyTorch checkpoints are; unpack it, or export the model with torch.onnx.export";
  }
  if (file.starts_with("\x80\x02") || file.starts_with("\x80\x04")) {
    return "it is a Python pickle, as old PyTorch checkpoints are; export the model with torch.onnx.export";
  }
  if (file.size() > 8 && file.substr(4, 5) == "\0\0\0\0{"sv) {
    return "it is a safetensors file, which has weights but no graph; export the model with torch.onnx.export";
  }
  if (file.size() > std::numeric_limits<int>::max()) {
    return "it is larger than the 2 GiB that one can be; export the model with external data";
  }
  // Every writer starts with ir_version.
  if (file.starts_with("\x08")) return "it starts like one, but is truncated or damaged; download or export it again";
  return "it does not parse as one; pass a file written by an ONNX exporter, such as torch.onnx.export";
}

uint64_t parse_count(const std::string& text, const StoredTensor& tensor) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorKind::invalid, "tensor {} has {} as an offset or length in its external data; export the model again",
         quote(tensor.name), quote(text));
  }
  return value;
}

ExternalData read_external_data(const TensorProto& proto, const StoredTensor& tensor) {
  ExternalData external;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") external.location = entry.value();
    if (entry.key() == "offset") external.offset = parse_count(entry.value(), tensor);
    if (entry.key() == "length") external.length = parse_count(entry.value(), tensor);
  }
  const std::string& path = external.location;
  if (path.empty() || path[0] == '/' || ("/" + path + "/").find("/../") != std::string::npos ||
      path.find('\0') != std::string::npos) {
    fail(ErrorKind::invalid,
         "tensor {} keeps its data in {}, which is not a path within the model's folder; save the model again with "
         "its data beside it",
         quote(tensor.name), quote(path));
  }
  return external;
}

// The typed fields hold each element in a number at least as wide, f16 and bf16 as their bits.
template <typename Numbers>
Bytes pack(const Numbers& numbers, DType dtype) {
  std::string bytes;
  bytes.reserve(numbers.size() * size_of(dtype));
  for (const auto& number : numbers) bytes.append(reinterpret_cast<const char*>(&number), size_of(dtype));
  return Bytes::own(std::move(bytes));
}

StoredTensor read_tensor(const TensorProto& proto, const Bytes& file) {
  StoredTensor tensor{proto.name(), proto.data_type(), {proto.dims().begin(), proto.dims().end()}};
  if (proto.data_location() == TensorProto::EXTERNAL) {
    tensor.external = read_external_data(proto, tensor);
  } else if (proto.has_raw_data()) {
    tensor.bytes = {find_cut_out(file.view, proto.raw_data()), file.owner};
  } else if (const auto dtype = dtype_from_number(tensor.type)) {
    switch (*dtype) {
      case DType::f32: tensor.bytes = pack(proto.float_data(), *dtype); break;
      case DType::f64: tensor.bytes = pack(proto.double_data(), *dtype); break;
      case DType::i64: tensor.bytes = pack(proto.int64_data(), *dtype); break;
      case DType::u32:
      case DType::u64: tensor.bytes = pack(proto.uint64_data(), *dtype); break;
      default: tensor.bytes = pack(proto.int32_data(), *dtype);
    }
  }
  return tensor;
}

Attribute read_attribute(const AttributeProto& proto, const Bytes& file) {
  const std::string& name = proto.name();
  switch (proto.type()) {
    case AttributeProto::INT: return {name, proto.i()};
    case AttributeProto::FLOAT: return {name, double{proto.f()}};
    case AttributeProto::STRING: return {name, proto.s()};
    case AttributeProto::INTS: return {name, std::vector<int64_t>(proto.ints().begin(), proto.ints().end())};
    case AttributeProto::FLOATS: return {name, std::vector<double>(proto.floats().begin(), proto.floats().end())};
    case AttributeProto::STRINGS:
      return {name, std::vector<std::string>(proto.strings().begin(), proto.strings().end())};
    case AttributeProto::TENSOR: return {name, read_tensor(proto.t(), file)};
    default: return {name};
  }
}

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

OnnxNode read_node(const onnx_pb::NodeProto& proto, const Bytes& file) {
  OnnxNode node{.name = proto.name(),
                .op = is_default_domain(proto.domain()) ? proto.op_type() : proto.domain() + "." + proto.op_type(),
                .inputs = {proto.input().begin(), proto.input().end()},
                .outputs = {proto.output().begin(), proto.output().end()}};
  if (node.name.empty()) node.name = proto.op_type() + ":" + (node.outputs.empty() ? "" : node.outputs[0]);
  for (const AttributeProto& attribute : proto.attribute()) node.attributes.push_back(read_attribute(attribute, file));
  return node;
}

DeclaredInput read_input(const onnx_pb::ValueInfoProto& proto) {
  if (!proto.type().has_tensor_type()) return {proto.name(), "non-tensor"};
  const auto& tensor = proto.type().tensor_type();
  DeclaredInput input{proto.name(), type_name(tensor.elem_type())};
  if (!tensor.has_shape()) return input;
  input.shape.emplace();
  for (const auto& dim : tensor.shape().dim()) {
    // Some converters write -1 or "?" for a size that they do not know.
    const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    input.shape->push_back(fixed ? std::to_string(dim.dim_value()) : dim.dim_param() == "?" ? "" : dim.dim_param());
  }
  return input;
}

Bytes external_bytes(const StoredTensor& tensor, uint64_t size, const ExternalDataReader& read_external) {
  const ExternalData& external = *tensor.external;
  const Bytes file = read_external(external.location);
  const uint64_t length = external.length.value_or(size);
  if (external.offset > file.view.size() || length > file.view.size() - external.offset) {
    fail(ErrorKind::invalid,
         "tensor {} needs {} bytes at offset {} of {}, which has only {}; that file is truncated or belongs to "
         "another model, so download or export both again",
         quote(tensor.name), length, external.offset, quote(external.location), file.view.size());
  }
  return {file.view.substr(external.offset, length), file.owner};
}

}  // namespace

ModelFile parse_model_file(const Bytes& file, std::string label) {
  onnx_pb::ModelProto proto;
  const bool fits_protobuf = file.view.size() <= std::numeric_limits<int>::max();
  if (fits_protobuf) refuse_oversized_graph(file.view, label);
  const auto slim = fits_protobuf ? cut_out_tensors(file.view) : std::nullopt;
  if (!slim || !proto.ParseFromString(*slim) || !proto.has_graph() || proto.opset_import().empty()) {
    // Opset lists came with version 3 of the format.
    const bool ancient = proto.has_graph() && proto.ir_version() < 3;
    fail(ErrorKind::invalid, "{} is not an ONNX model: {}", quote(label),
         ancient ? "it predates opsets; export it again" : diagnose(file.view));
  }
  const onnx_pb::GraphProto& graph = proto.graph();
  if (!graph.sparse_initializer().empty()) {
    fail(ErrorKind::invalid, "{} has sparse initializers, which are not supported; store them dense", quote(label));
  }

  ModelFile model{.label = std::move(label), .has_functions = !proto.functions().empty()};
  for (const auto& opset : proto.opset_import()) {
    if (is_default_domain(opset.domain())) model.opset = opset.version();
  }
  std::unordered_set<std::string_view> initialized;
  for (const TensorProto& tensor : graph.initializer()) {
    model.initializers.push_back(read_tensor(tensor, file));
    initialized.insert(tensor.name());
  }
  for (const auto& input : graph.input()) {
    if (!initialized.contains(input.name())) model.inputs.push_back(read_input(input));
  }
  for (const auto& output : graph.output()) model.outputs.push_back(output.name());
  for (const auto& node : graph.node()) model.nodes.push_back(read_node(node, file));
  return model;
}

DType dtype_of(int64_t onnx_type) {
  const auto dtype = dtype_from_number(onnx_type);
  if (!dtype) {
    fail(ErrorKind::invalid, "{} tensors are not supported; export the model with plain float and integer types",
         type_name(onnx_type));
  }
  return *dtype;
}

Array load_tensor(const StoredTensor& tensor, const ExternalDataReader& read_external) {
  limit_rank(tensor.shape.size(), "tensor " + quote(tensor.name));
  Array array{dtype_of(tensor.type), tensor.shape};
  auto size = static_cast<int64_t>(size_of(array.dtype));
  for (const int64_t extent : tensor.shape) {
    if (extent < 0 || __builtin_mul_overflow(size, extent, &size)) {
      fail(ErrorKind::invalid, "tensor {} has an impossible shape; export the model again", quote(tensor.name));
    }
  }
  array.bytes = tensor.external ? external_bytes(tensor, size, read_external) : tensor.bytes;
  if (std::ssize(array.bytes.view) != size) {
    fail(ErrorKind::invalid, "tensor {} has {} bytes of data, and its shape needs {}; export the model again",
         quote(tensor.name), array.bytes.view.size(), size);
  }
  return array;
}

}  // namespace preheat::importer
