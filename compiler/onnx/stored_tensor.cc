// From a tensor as the file describes it to its values.
#include "base/error.h"
#include "base/limits.h"
#include "onnx/model_file.h"

namespace preheat::importer {
namespace {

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

// Each index is a position in row-major order, or one coordinate for each axis.
Array make_dense(Array dense, const StoredTensor& tensor, const ExternalDataReader& read_external) {
  if (dense.size() > kMostFoldedGrowth) {
    fail(ErrorKind::invalid, "the sparse tensor {} has {} elements, and the limit is {}; store it dense",
         quote(tensor.name), dense.size(), kMostFoldedGrowth);
  }
  const auto require = [&](bool holds) {
    if (holds) return;
    fail(ErrorKind::invalid,
         "the indices of the sparse tensor {} do not suit its values and shape; export the model again",
         quote(tensor.name));
  };
  const Array values = load_tensor(tensor.sparse[0], read_external);
  const size_t width = size_of(dense.dtype);
  std::string bytes(dense.size() * width, '\0');
  const Array indices = values.size() == 0 ? Array() : load_tensor(tensor.sparse[1], read_external);
  const std::vector<int64_t> sizes = indices.shape.size() == 2 ? dense.shape : std::vector{dense.size()};
  require(values.size() == 0 || (is_integer(indices.dtype) && indices.size() == values.size() * std::ssize(sizes)));
  for (int64_t i = 0, next = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t size : sizes) {
      const int64_t along = indices.at(next++).integer();
      require(along >= 0 && along < size);
      position = position * size + along;
    }
    values.bytes.view.copy(&bytes[position * width], width, i * width);
  }
  dense.bytes = Bytes::own(std::move(bytes));
  return dense;
}

}  // namespace

Array load_tensor(const StoredTensor& tensor, const ExternalDataReader& read_external) {
  limit_rank(tensor.shape.size(), "tensor " + quote(tensor.name));
  Array array{dtype_of(tensor.type), tensor.shape};
  auto size = static_cast<int64_t>(size_of(array.dtype));
  for (const int64_t extent : tensor.shape) {
    if (extent < 0 || __builtin_mul_overflow(size, extent, &size)) {
      fail(ErrorKind::invalid, "tensor {} has an impossible shape; export the model again", quote(tensor.name));
    }
  }
  if (!tensor.sparse.empty()) return make_dense(std::move(array), tensor, read_external);
  array.bytes = tensor.external ? external_bytes(tensor, size, read_external) : tensor.bytes;
  if (std::ssize(array.bytes.view) != size) {
    fail(ErrorKind::invalid, "tensor {} has {} bytes of data, and its shape needs {}; export the model again",
         quote(tensor.name), array.bytes.view.size(), size);
  }
  return array;
}

}  // namespace preheat::importer
