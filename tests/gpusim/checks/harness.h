// Compiles and launches test kernels through whichever libcuda.so.1 the dynamic loader finds.
#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include <array>
#include <map>
#include <string>
#include <vector>

namespace gpusim::test {

// Throws unless `result` is success.
void ok(CUresult result);

struct Compiled {
  std::string cubin, ptx;
  std::string image() const;  // as a program stores it
};

// Each source is compiled once for each architecture.
const Compiled& compile(const std::string& source, int architecture);

struct Shape {
  std::array<unsigned, 3> blocks{1, 1, 1};
  unsigned threads = 32, shared_bytes = 0;
  CUstream stream = nullptr;
};

struct Setting {
  std::string name, value;
};

// Device 0's context, current for as long as this lives. `settings` are the simulator's, without their prefix.
class Gpu {
 public:
  Gpu(std::initializer_list<Setting> settings = {});
  ~Gpu();
  Gpu(const Gpu&) = delete;

  bool is_simulator() const;
  int architecture() const;
  CUcontext context() const { return context_; }

  CUfunction function(const std::string& source, const std::string& name);

  CUdeviceptr allocate(size_t bytes);
  CUdeviceptr upload(const void* data, size_t bytes);
  template <typename T>
  CUdeviceptr upload(const std::vector<T>& values) {
    return upload(values.data(), values.size() * sizeof(T));
  }
  template <typename T>
  std::vector<T> download(CUdeviceptr address, size_t count) {
    std::vector<T> values(count);
    ok(cuCtxSynchronize());
    ok(cuMemcpyDtoH(values.data(), address, count * sizeof(T)));
    return values;
  }
  CUstream stream();  // non-blocking

 private:
  std::vector<Setting> settings_;
  std::map<std::string, CUmodule> modules_;
  CUcontext context_ = nullptr;
};

// Every parameter of a test kernel has 64 bits.
CUresult launch(CUfunction function, const Shape& shape, std::vector<uint64_t> arguments);

}  // namespace gpusim::test
