#include "onnx/wire.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstring>

#include "onnx_schema.pb.h"

namespace preheat::importer {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;
using onnx_pb::TensorProto;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Extent {
  size_t offset = 0;
  size_t size = 0;
};

void append_delimited(std::string& message, int number, std::string_view payload) {
  uint8_t header[16];
  uint8_t* end = CodedOutputStream::WriteTagToArray(number << 3 | kDelimited, header);
  end = CodedOutputStream::WriteVarint64ToArray(payload.size(), end);
  message.append(header, end).append(payload);
}

// The messages on the way from a model to its tensors.
enum class Message { model, graph, node, attribute, function, sparse, tensor, other };

Message message_in(Message parent, int number) {
  if (parent == Message::model && number == onnx_pb::ModelProto::kGraphFieldNumber) return Message::graph;
  if (parent == Message::graph && number == onnx_pb::GraphProto::kNodeFieldNumber) return Message::node;
  if (parent == Message::graph && number == onnx_pb::GraphProto::kInitializerFieldNumber) return Message::tensor;
  if (parent == Message::node && number == onnx_pb::NodeProto::kAttributeFieldNumber) return Message::attribute;
  if (parent == Message::attribute && number == onnx_pb::AttributeProto::kTFieldNumber) return Message::tensor;
  if (parent == Message::attribute && number == onnx_pb::AttributeProto::kGFieldNumber) return Message::graph;
  if (parent == Message::model && number == onnx_pb::ModelProto::kFunctionsFieldNumber) return Message::function;
  if (parent == Message::function && number == onnx_pb::FunctionProto::kNodeFieldNumber) return Message::node;
  if (parent == Message::function && number == kFunctionDefaultsField) return Message::attribute;
  if ((parent == Message::graph && number == onnx_pb::GraphProto::kSparseInitializerFieldNumber) ||
      (parent == Message::attribute && number == onnx_pb::AttributeProto::kSparseTensorFieldNumber)) {
    return Message::sparse;
  }
  if (parent == Message::sparse && number <= onnx_pb::SparseTensorProto::kIndicesFieldNumber) return Message::tensor;
  return Message::other;
}

// Older files keep their weights in float_data, which in one packed piece has the same bytes as raw_data.
bool has_packed_floats(std::string_view tensor) {
  bool is_float = false;
  int pieces = 0;
  while (const std::optional<WireField> field = take_field(tensor)) {
    if (field->number == TensorProto::kRawDataFieldNumber) return false;
    if (field->number == TensorProto::kDataTypeFieldNumber) is_float = field->varint == TensorProto::FLOAT;
    if (field->number == TensorProto::kFloatDataFieldNumber) ++pieces;
  }
  return is_float && pieces == 1;
}

std::optional<std::string> rewrite(std::string_view file, std::string_view message, Message kind) {
  int contents = 0;
  if (kind == Message::tensor) {
    contents = has_packed_floats(message) ? TensorProto::kFloatDataFieldNumber : TensorProto::kRawDataFieldNumber;
  }
  std::string result;
  while (!message.empty()) {
    const std::optional<WireField> next = take_field(message);
    if (!next) return std::nullopt;
    const WireField& field = *next;
    const Message inner = message_in(kind, field.number);
    if (field.delimited && field.number == contents) {
      const Extent extent{static_cast<size_t>(field.payload.data() - file.data()), field.payload.size()};
      append_delimited(result, TensorProto::kRawDataFieldNumber,
                       {reinterpret_cast<const char*>(&extent), sizeof extent});
    } else if (field.delimited && inner != Message::other) {
      const auto payload = rewrite(file, field.payload, inner);
      if (!payload) return std::nullopt;
      append_delimited(result, field.number, *payload);
    } else {
      result += field.whole;
    }
  }
  return result;
}

}  // namespace

std::optional<WireField> take_field(std::string_view& message) {
  CodedInputStream stream(reinterpret_cast<const uint8_t*>(message.data()), static_cast<int>(message.size()));
  const uint32_t tag = stream.ReadTag();
  const uint32_t type = tag & 7;
  WireField field{.number = static_cast<int>(tag >> 3), .delimited = type == kDelimited};
  const bool fixed = type == kFixed32 || type == kFixed64;
  if (field.number == 0 || (!fixed && type != kVarint && type != kDelimited)) return std::nullopt;
  if (!fixed && !stream.ReadVarint64(&field.varint)) return std::nullopt;
  const uint64_t size = field.delimited ? field.varint : type == kFixed64 ? 8 : type == kFixed32 ? 4 : 0;
  if (size > message.size() || !stream.Skip(static_cast<int>(size))) return std::nullopt;
  field.whole = message.substr(0, stream.CurrentPosition());
  field.payload = field.whole.substr(field.whole.size() - size);
  message.remove_prefix(field.whole.size());
  return field;
}

std::optional<std::string> cut_out_tensors(std::string_view file) { return rewrite(file, file, Message::model); }

std::string_view find_cut_out(std::string_view file, std::string_view raw_data) {
  Extent extent;
  std::memcpy(&extent, raw_data.data(), std::min(sizeof extent, raw_data.size()));
  return file.substr(extent.offset, extent.size);
}

}  // namespace preheat::importer
