// Bad files and round trips. test_tensor_files.py compares good files with NumPy's and safetensors' own.
#include "tensor_files/tensor_files.h"

#include <random>

#include "sketch.h"

namespace preheat {
namespace {

using namespace std::string_literals;

std::string npy(const std::string& header, const std::string& data = "") {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string npy_of(const std::string& descr, const std::string& shape, const std::string& data = "") {
  return npy("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}", data);
}

std::string safetensors(const std::string& header, const std::string& data = "") {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + data;
}

std::string safetensors_of(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return safetensors(R"({"x":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}",
                     "abcd");
}

TEST(TensorFiles, BadNpyFilesAreExplained) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "cannot read 'a.npy' as a .npy file: it does not start as one"},
      {"PK\3\4", ".npz"},
      {"\x93NUMPY\4\0\0\0\0\0"s, "version is 4"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "ends inside its header"},
      {npy("{'descr': '<f4'}"), "malformed"},
      {npy_of("'<f4'", "(-1,)"), "malformed"},
      {npy_of("'|O'", "()"), "dtype is '|O'"},
      {npy_of("[('a', '<f4')]", "()"), "structured"},
      {npy_of("'<f4'", "(4611686018427387904, 4)"), "too large"},
      {npy_of("'<f4'", "(2,)", "abcd"), "needs 8 bytes of data, and it has 4"},
  };
  for (const auto& [file, message] : cases) {
    EXPECT_TRUE(refuses(ErrorKind::invalid, message, [&] { decode_npy(Bytes::own(file), "a.npy"); }));
  }
}

TEST(TensorFiles, BadSafetensorsFilesAreExplained) {
  const std::pair<std::string, const char*> cases[] = {
      {"plain text, and no tensors", "cannot read 'a' as a .safetensors file: it does not start as one"},
      {npy("{}"), "--input NAME=FILE"},
      {safetensors("{}   ").substr(0, 10), "ends inside its header"},
      {safetensors("[1]"), "not a JSON object"},
      {safetensors(R"({"x":3})"), "tensor 'x' lacks"},
      {safetensors_of("F32", "[-1]", "[0,4]"), "tensor 'x' lacks"},
      {safetensors_of("F8_E4M3", "[4]", "[0,4]"), "dtype 'F8_E4M3'"},
      {safetensors_of("F32", "[2]", "[0,4]"), "do not match"},
      {safetensors_of("F32", "[4611686018427387905]", "[0,4]"), "do not match"},
      {safetensors_of("F32", "[1]", "[4,8]"), "ends inside tensor 'x'"},
  };
  for (const auto& [file, message] : cases) {
    EXPECT_TRUE(refuses(ErrorKind::invalid, message, [&] { decode_safetensors(Bytes::own(file), "a"); }));
  }
}

TEST(TensorFiles, WhatIsWrittenReadsBack) {
  const std::string data = "0123456789abcdef";
  const std::vector<TensorView> tensors = {{"a", DType::u8, {3}, data.data()},
                                           {"b \"/\n", DType::i64, {}, data.data()},
                                           {"c", DType::f16, {2, 3}, data.data()},
                                           {"d", DType::f32, {2, 0}, nullptr}};
  const size_t sizes[] = {3, 8, 12, 0};
  const std::vector<HostTensor> read = decode_safetensors(Bytes::own(encode_safetensors(tensors)), "");
  ASSERT_EQ(read.size(), tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    EXPECT_EQ(read[i].name, tensors[i].name);
    for (const HostTensor& copy : {read[i], decode_npy(Bytes::own(encode_npy(tensors[i])), "")}) {
      EXPECT_EQ(copy.dtype, tensors[i].dtype);
      EXPECT_EQ(copy.shape, tensors[i].shape);
      EXPECT_EQ(copy.data.view, data.substr(0, sizes[i]));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(copy.data.view.data()) % size_of(copy.dtype), 0);
    }
  }
  EXPECT_TRUE(refuses(ErrorKind::invalid, "bf16", [] { encode_npy({"x", DType::bf16, {0}}); }));
  EXPECT_TRUE(refuses(ErrorKind::invalid, "UTF-8", [] { encode_safetensors({{{"\xff", DType::u8, {0}}}}); }));
}

TEST(TensorFiles, DamagedFilesAreReadOrRefused) {
  const float values[6] = {};
  const TensorView tensor = {"x", DType::f32, {2, 3}, values};
  std::mt19937 random(1);
  for (int round = 0; round < 4000; ++round) {
    const bool is_npy = round % 2 == 0;
    std::string file = is_npy ? encode_npy(tensor) : encode_safetensors({&tensor, 1});
    const char other = file[random() % file.size()];
    file[random() % file.size()] = other;
    try {
      const Bytes bytes = Bytes::own(file);
      for (const HostTensor& read : is_npy ? std::vector{decode_npy(bytes, "")} : decode_safetensors(bytes, "")) {
        size_t size = size_of(read.dtype);
        for (const int64_t extent : read.shape) size *= extent;
        ASSERT_EQ(read.data.view.size(), size);
      }
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::invalid);
    }
  }
}

}  // namespace
}  // namespace preheat
