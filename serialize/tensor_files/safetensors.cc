// The safetensors format: the header's length in 8 bytes, a JSON header, and the tensors' elements.
#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/tensor_bytes.h"
#include "tensor_files/tensor_files.h"

namespace preheat {
namespace {

using Json = nlohmann::json;

constexpr size_t kLengthBytes = 8;
constexpr uint64_t kMostHeaderBytes = 100'000'000;  // the format's own limit
constexpr std::string_view kMetadataKey = "__metadata__";

struct TypeName {
  std::string_view name;
  DType dtype;
};

constexpr TypeName kTypeNames[] = {
    {"F16", DType::f16}, {"BF16", DType::bf16}, {"F32", DType::f32},      {"F64", DType::f64}, {"I8", DType::i8},
    {"I16", DType::i16}, {"I32", DType::i32},   {"I64", DType::i64},      {"U8", DType::u8},   {"U16", DType::u16},
    {"U32", DType::u32}, {"U64", DType::u64},   {"BOOL", DType::boolean},
};

[[noreturn]] void refuse_safetensors(std::string_view path, std::string_view why) {
  fail(ErrorKind::invalid, "cannot read {} as a .safetensors file: {}", quote(path), why);
}

std::optional<std::vector<int64_t>> sizes_at(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > INT64_MAX) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

HostTensor read_tensor(const std::string& name, const Json& entry, const Bytes& data, std::string_view path) {
  const auto dtype = entry.find("dtype");
  const auto shape = sizes_at(entry, "shape");
  const auto offsets = sizes_at(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !shape || !offsets || offsets->size() != 2) {
    refuse_safetensors(path, fmt::format("tensor {} lacks a valid dtype, shape or data_offsets", quote(name)));
  }
  const auto& type_name = dtype->get_ref<const std::string&>();
  const auto* type = std::ranges::find(kTypeNames, type_name, &TypeName::name);
  if (type == std::end(kTypeNames)) {
    refuse_safetensors(path, fmt::format("tensor {} has the unsupported dtype {}", quote(name), quote(type_name)));
  }
  const uint64_t begin = offsets->front();
  const uint64_t end = offsets->back();
  if (begin > end || tensor_bytes(type->dtype, *shape) != end - begin) {
    refuse_safetensors(path, fmt::format("the data_offsets of tensor {} do not match its shape", quote(name)));
  }
  if (end > data.view.size()) refuse_safetensors(path, fmt::format("it ends inside tensor {}", quote(name)));
  return {name, type->dtype, *shape, {data.view.substr(begin, end - begin), data.owner}};
}

// The format allows no gap, overlap or excess. A transfer that inserted bytes would otherwise give wrong values.
void require_exact_cover(const std::vector<HostTensor>& tensors, std::string_view data, std::string_view path) {
  std::vector<std::pair<size_t, size_t>> extents = {{data.size(), 0}};
  for (const HostTensor& tensor : tensors) {
    extents.emplace_back(tensor.data.view.data() - data.data(), tensor.data.view.size());
  }
  std::ranges::sort(extents);
  size_t end = 0;
  for (const auto& [offset, size] : extents) {
    if (offset != end) {
      refuse_safetensors(
          path,
          fmt::format("its tensors do not fill its {} bytes of data exactly; copy or write it again", data.size()));
    }
    end += size;
  }
}

uint64_t bytes_of(const TensorView& tensor) {
  const std::optional<uint64_t> bytes = tensor_bytes(tensor.dtype, tensor.shape);
  if (!bytes) fail(ErrorKind::invalid, "tensor {} has an impossible shape", quote(tensor.name));
  return *bytes;
}

std::string header_text(const Json& header) {
  try {
    return header.dump();
  } catch (const Json::type_error&) {
    fail(ErrorKind::invalid,
         "a .safetensors file cannot hold a tensor whose name is not UTF-8; rename it in the model");
  }
}

}  // namespace

std::vector<HostTensor> decode_safetensors(const Bytes& file, std::string_view path, Metadata* metadata) {
  if (file.view.starts_with("\x93NUMPY")) refuse_safetensors(path, "it is a .npy file; pass it as --input NAME=FILE");
  if (file.view.starts_with("PK\x03\x04")) {
    refuse_safetensors(
        path, "it is a zip archive, such as an .npz or a PyTorch file; write it with safetensors.numpy.save_file");
  }
  refuse_lfs_pointer(file.view, std::string(path));
  uint64_t length = 0;
  if (file.view.size() > kLengthBytes) std::memcpy(&length, file.view.data(), kLengthBytes);
  if (length == 0 || length > kMostHeaderBytes) {
    refuse_safetensors(path, "it does not start as one; write it with safetensors.numpy.save_file");
  }
  if (length > file.view.size() - kLengthBytes) refuse_safetensors(path, "it ends inside its header");
  const Json header = Json::parse(file.view.substr(kLengthBytes, length), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) refuse_safetensors(path, "its header is not a JSON object");

  const Bytes data = {file.view.substr(kLengthBytes + length), file.owner};
  std::vector<HostTensor> tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != kMetadataKey) {
      tensors.push_back(read_tensor(name, entry, data, path));
    } else if (metadata != nullptr && entry.is_object()) {
      for (const auto& [key, value] : entry.get_ref<const Json::object_t&>()) {
        if (value.is_string()) (*metadata)[key] = value.get<std::string>();
      }
    }
  }
  require_exact_cover(tensors, data.view, path);
  return tensors;
}

std::string encode_safetensors_header(std::span<const TensorView> tensors, const Metadata& metadata) {
  Json header = Json::object();
  uint64_t data_bytes = 0;
  for (const TensorView& tensor : tensors) {
    if (tensor.name == kMetadataKey || header.contains(tensor.name)) {
      fail(ErrorKind::invalid, "the name {} is already taken in a .safetensors file; rename the tensor in the model",
           quote(tensor.name));
    }
    Json& entry = header[tensor.name];
    entry["dtype"] = std::ranges::find(kTypeNames, tensor.dtype, &TypeName::dtype)->name;
    entry["shape"] = tensor.shape;
    entry["data_offsets"] = {data_bytes, data_bytes + bytes_of(tensor)};
    data_bytes += bytes_of(tensor);
  }
  if (!metadata.empty()) header[std::string(kMetadataKey)] = metadata;
  std::string text = header_text(header);
  text.append(-text.size() % kLengthBytes, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

std::string encode_safetensors(std::span<const TensorView> tensors) {
  // The format allows no gaps, so the widest elements go first to keep every tensor aligned.
  std::vector<TensorView> order(tensors.begin(), tensors.end());
  std::ranges::stable_sort(order, std::greater(), [](const TensorView& tensor) { return size_of(tensor.dtype); });
  std::string file = encode_safetensors_header(order);
  uint64_t bytes = file.size();
  for (const TensorView& tensor : order) bytes += bytes_of(tensor);
  file.reserve(bytes);
  for (const TensorView& tensor : order) file.append(static_cast<const char*>(tensor.data), bytes_of(tensor));
  return file;
}

}  // namespace preheat
