// NumPy's format: a magic string, a version, a header that is a Python dict, and the elements.
#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/tensor_bytes.h"
#include "tensor_files/tensor_files.h"

namespace preheat {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kDataAlignment = 64;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr TypeCode kTypeCodes[] = {
    {"f2", DType::f16}, {"f4", DType::f32}, {"f8", DType::f64}, {"i1", DType::i8},
    {"i2", DType::i16}, {"i4", DType::i32}, {"i8", DType::i64}, {"u1", DType::u8},
    {"u2", DType::u16}, {"u4", DType::u32}, {"u8", DType::u64}, {"b1", DType::boolean},
};

struct Header {
  DType dtype = DType::f32;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

[[noreturn]] void refuse_npy(std::string_view path, std::string_view why) {
  fail(ErrorKind::invalid, "cannot read {} as a .npy file: {}", quote(path), why);
}

// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, with the keys in any order.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, std::string_view path) : rest_(text), path_(path) {}

  Header parse() {
    unsigned seen = 0;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      seen |= field(key);
      if (accept(",")) continue;
      expect("}");
      break;
    }
    if (seen != 7) malformed();
    return header_;
  }

 private:
  // Gives the key's bit.
  unsigned field(std::string_view key) {
    if (key == "descr") {
      read_dtype();
      return 1;
    }
    if (key == "fortran_order") {
      header_.fortran_order = accept("True");
      if (!header_.fortran_order) expect("False");
      return 2;
    }
    if (key != "shape") malformed();
    read_shape();
    return 4;
  }

  void read_dtype() {
    if (accept("[")) refuse_npy(path_, "it holds a structured array; save each field as an array of its own");
    const std::string_view descr = string();
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto* found = std::ranges::find(kTypeCodes, code, &TypeCode::code);
    if (found == std::end(kTypeCodes)) {
      refuse_npy(path_, fmt::format("its dtype is {}; convert it to a float, integer or bool dtype", quote(descr)));
    }
    header_.dtype = found->dtype;
    header_.big_endian = descr.starts_with('>');
  }

  void read_shape() {
    header_.shape.clear();
    expect("(");
    while (!accept(")")) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), size);
      if (error != std::errc() || size < 0) malformed();
      if (header_.shape.size() == kMostAxes) {
        refuse_npy(path_, fmt::format("its rank is above the limit of {}; merge some of its axes", kMostAxes));
      }
      rest_.remove_prefix(end - rest_.begin());
      header_.shape.push_back(size);
      accept("L");  // Python 2 wrote long integers so
      if (accept(",")) continue;
      expect(")");
      break;
    }
  }

  std::string_view string() {
    const char mark = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const size_t end = rest_.find(mark);
    if (mark == '\0' || end == std::string_view::npos) malformed();
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed();
  }

  [[noreturn]] void malformed() const { refuse_npy(path_, "its header is malformed; write it again with numpy.save"); }

  std::string_view rest_;
  std::string_view path_;
  Header header_;
};

// Takes everything before the elements off the front of `file`, and gives the header's text.
std::string_view take_header(std::string_view& file, std::string_view path) {
  refuse_lfs_pointer(file, std::string(path));
  if (file.starts_with("PK"))
    refuse_npy(path, "it is a zip archive, such as an .npz; write each array with numpy.save");
  if (!file.starts_with(kMagic)) refuse_npy(path, "it does not start as one; write it with numpy.save");
  const auto take = [&](size_t bytes) {
    if (file.size() < bytes) refuse_npy(path, "it ends inside its header");
    const std::string_view taken = file.substr(0, bytes);
    file.remove_prefix(bytes);
    return taken;
  };
  take(kMagic.size());
  const int version = static_cast<unsigned char>(take(2)[0]);
  if (version < 1 || version > 3) refuse_npy(path, fmt::format("its version is {}, and Preheat reads 1 to 3", version));
  const std::string_view field = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  return take(length);
}

// In Fortran order the first axis varies fastest.
std::string to_row_major(std::string_view data, const std::vector<int64_t>& shape, size_t element_bytes) {
  std::vector<size_t> strides;
  size_t stride = element_bytes;
  for (const int64_t size : shape) {
    strides.push_back(stride);
    stride *= size;
  }
  std::string result(data.size(), '\0');
  std::vector<int64_t> position(shape.size());
  size_t from = 0;
  for (size_t to = 0; to < result.size(); to += element_bytes) {
    std::memcpy(&result[to], &data[from], element_bytes);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++position[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
  return result;
}

Bytes to_native(const Bytes& data, const Header& header) {
  if (!header.fortran_order && !header.big_endian) return data;
  const size_t width = size_of(header.dtype);
  std::string copy = header.fortran_order ? to_row_major(data.view, header.shape, width) : std::string(data.view);
  if (header.big_endian) {
    for (size_t at = 0; at < copy.size(); at += width) std::reverse(&copy[at], &copy[at] + width);
  }
  return Bytes::own(std::move(copy));
}

}  // namespace

HostTensor decode_npy(const Bytes& file, std::string_view path) {
  std::string_view data = file.view;
  const Header header = HeaderParser(take_header(data, path), path).parse();
  const std::optional<uint64_t> bytes = tensor_bytes(header.dtype, header.shape);
  if (!bytes) refuse_npy(path, "its shape is too large");
  if (*bytes != data.size()) {
    refuse_npy(
        path,
        fmt::format(
            "its shape needs {} bytes of data, and it has {}; copy it again, or save one array to it with numpy.save",
            *bytes, data.size()));
  }
  return {.dtype = header.dtype, .shape = header.shape, .data = to_native({data, file.owner}, header)};
}

std::string encode_npy(const TensorView& tensor) {
  const auto* type = std::ranges::find(kTypeCodes, tensor.dtype, &TypeCode::dtype);
  if (type == std::end(kTypeCodes)) {
    fail(ErrorKind::invalid, "a .npy file cannot hold {}; use a .safetensors file", name_of(tensor.dtype));
  }
  const std::optional<uint64_t> bytes = tensor_bytes(tensor.dtype, tensor.shape);
  if (!bytes || tensor.shape.size() > kMostAxes) {
    fail(ErrorKind::invalid, "a .npy file cannot hold the shape of {}", quote(tensor.name));
  }
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': (",
                                   size_of(tensor.dtype) == 1 ? '|' : '<', type->code);
  for (const int64_t size : tensor.shape) header += fmt::format("{},", size);
  header += "), }";
  const size_t unpadded = kMagic.size() + 4 + header.size() + 1;
  header += std::string(-unpadded % kDataAlignment, ' ') + '\n';

  std::string file(kMagic);
  file += {'\1', '\0', static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  file += header;
  file.append(static_cast<const char*>(tensor.data), *bytes);
  return file;
}

}  // namespace preheat
