// The files that the command line reads inputs from and writes outputs to.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "preheat/preheat.h"

namespace preheat {

// Dense, row-major and little-endian. Where the file has that form, the data is the file's own bytes, and so may be
// unaligned, which Context::run accepts.
struct HostTensor {
  std::string name;
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
  Bytes data;

  TensorView view() const { return {name, dtype, shape, data.view.data()}; }
};

// The readers throw ErrorKind::invalid; `path` is for their messages.

// Versions 1 to 3, in either order of axes and of bytes. The tensor has no name.
HostTensor decode_npy(const Bytes& file, std::string_view path);
std::string encode_npy(const TensorView& tensor);

using Metadata = std::map<std::string, std::string>;

// The tensors come sorted by name.
std::vector<HostTensor> decode_safetensors(const Bytes& file, std::string_view path, Metadata* metadata = nullptr);
std::string encode_safetensors(std::span<const TensorView> tensors);
// All that comes before the elements of these tensors, which must follow in this order.
std::string encode_safetensors_header(std::span<const TensorView> tensors, const Metadata& metadata = {});

}  // namespace preheat
