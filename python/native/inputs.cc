#include "inputs.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "base/error.h"
#include "outputs.h"

namespace preheat::python {
namespace {

// A format of the `struct` module, in this machine's byte order.
std::optional<DType> dtype_of(const Py_buffer& buffer) {
  std::string_view format = buffer.format != nullptr ? buffer.format : "B";
  if (format.size() == 2 && std::string_view("@=<").find(format[0]) != std::string_view::npos) format.remove_prefix(1);
  const auto sized = [&](std::string_view letters, std::initializer_list<DType> dtypes) -> std::optional<DType> {
    if (format.size() != 1 || letters.find(format[0]) == std::string_view::npos) return std::nullopt;
    const DType* found = std::ranges::find(dtypes, buffer.itemsize, size_of);
    return found != dtypes.end() ? std::optional(*found) : std::nullopt;
  };
  if (const auto dtype = sized("efd", {DType::f32, DType::f16, DType::f64})) return dtype;
  if (const auto dtype = sized("bhilq", {DType::i64, DType::i32, DType::i16, DType::i8})) return dtype;
  if (const auto dtype = sized("BHILQ", {DType::u8, DType::u16, DType::u32, DType::u64})) return dtype;
  return sized("?", {DType::boolean});
}

}  // namespace

BorrowedTensors::BorrowedTensors(nb::handle dtypes, size_t count) : dtypes_(dtypes) {
  tensors_.reserve(count);
  buffers_.reserve(count);
}

BorrowedTensors::~BorrowedTensors() {
  for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
}

bool BorrowedTensors::add_buffer(std::string_view name, nb::handle value, int flags) {
  if (PyObject_CheckBuffer(value.ptr()) == 0) return false;
  Py_buffer& buffer = buffers_.emplace_back();
  if (PyObject_GetBuffer(value.ptr(), &buffer, flags) != 0) {
    PyErr_Clear();
  } else if (const std::optional<DType> dtype = dtype_of(buffer)) {
    tensors_.push_back({name, *dtype, {buffer.shape, static_cast<size_t>(buffer.ndim)}, buffer.strides, 1, buffer.buf});
    return true;
  } else {
    PyBuffer_Release(&buffer);
  }
  buffers_.pop_back();
  return false;
}

void BorrowedTensors::add_converted(std::string_view name, nb::handle value) {
  const auto converted = nb::cast<nb::tuple>(helper("borrow")(name, value, dtypes_));
  const nb::object tensor = converted[0];
  if (PyCapsule_IsValid(tensor.ptr(), kCapsuleName) != 0) {
    // The capsule keeps its name, and so calls the deleter itself.
    const auto* managed = static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(tensor.ptr(), kCapsuleName));
    capsules_.push_back(tensor);
    return tensors_.push_back(from_dlpack(name, managed->dl_tensor));
  }
  if (!add_buffer(name, tensor, PyBUF_RECORDS_RO)) {
    fail(ErrorKind::invalid, "input {} has a type that Preheat lacks; give an array of numbers or booleans",
         quote(name));
  }
  if (nb::cast<bool>(converted[1])) tensors_.back().dtype = DType::bf16;
}

void BorrowedTensors::add(std::string_view name, nb::handle value) {
  // A numpy.float64 is a float, which is what a schedule of learning rates gives.
  if (PyFloat_Check(value.ptr()) || !add_buffer(name, value, PyBUF_RECORDS_RO)) add_converted(name, value);
}

void BorrowedTensors::add_writable(std::string_view name, nb::handle value) {
  if (add_buffer(name, value, PyBUF_RECORDS)) return;
  if (PyObject_CheckBuffer(value.ptr()) == 0 && nb::hasattr(value, "__dlpack__")) return add_converted(name, value);
  fail(ErrorKind::invalid, "the {} must be a writable array of numbers, or a DLPack tensor", name);
}

}  // namespace preheat::python
