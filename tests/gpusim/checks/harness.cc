#include "harness.h"

#include <nvrtc.h>

#include <cstdlib>
#include <stdexcept>

namespace gpusim::test {
namespace {

std::string variable(const std::string& setting) { return "PREHEAT_GPUSIM_" + setting; }

std::string fetch(nvrtcProgram program, auto get_size, auto get) {
  size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  get(program, bytes.data());
  return bytes;
}

}  // namespace

void ok(CUresult result) {
  const char* name = "an unknown error";
  if (result == CUDA_SUCCESS) return;
  cuGetErrorName(result, &name);
  throw std::runtime_error(name ? name : std::to_string(result));
}

std::string Compiled::image() const {
  const uint64_t length = ptx.size();
  return cubin + std::string(reinterpret_cast<const char*>(&length), sizeof length) + ptx;
}

const Compiled& compile(const std::string& source, int architecture) {
  static std::map<std::pair<std::string, int>, Compiled> done;
  Compiled& compiled = done[{source, architecture}];
  if (!compiled.cubin.empty()) return compiled;
  const std::string target = "-arch=sm_" + std::to_string(architecture);
  std::vector<const char*> options{target.c_str(), "--ptxas-options=-v"};
  int major = 0, minor = 0;
  nvrtcVersion(&major, &minor);
  if (major >= 13) options.push_back("--no-cache");
  nvrtcProgram program;
  nvrtcCreateProgram(&program, source.c_str(), "test.cu", 0, nullptr, nullptr);
  if (nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    throw std::runtime_error(fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog));
  }
  compiled = {fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN), fetch(program, nvrtcGetPTXSize, nvrtcGetPTX)};
  nvrtcDestroyProgram(&program);
  return compiled;
}

Gpu::Gpu(std::initializer_list<Setting> settings) : settings_(settings) {
  for (const auto& [name, value] : settings_) setenv(variable(name).c_str(), value.c_str(), 1);
  ok(cuInit(0));
  ok(cuDevicePrimaryCtxRetain(&context_, 0));
  ok(cuCtxPushCurrent(context_));
}

// The last release frees whatever the test made.
Gpu::~Gpu() {
  CUcontext popped;
  cuCtxPopCurrent(&popped);
  cuDevicePrimaryCtxRelease(0);
  for (const auto& [name, value] : settings_) unsetenv(variable(name).c_str());
}

bool Gpu::is_simulator() const {
  char name[256];
  ok(cuDeviceGetName(name, sizeof name, 0));
  return std::string(name).find("simulator") != std::string::npos;
}

int Gpu::architecture() const {
  int major = 0, minor = 0;
  ok(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  ok(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
  return major * 10 + minor;
}

CUfunction Gpu::function(const std::string& source, const std::string& name) {
  CUmodule& module = modules_[source];
  if (!module) ok(cuModuleLoadData(&module, compile(source, architecture()).image().data()));
  CUfunction function;
  ok(cuModuleGetFunction(&function, module, name.c_str()));
  return function;
}

CUdeviceptr Gpu::allocate(size_t bytes) {
  CUdeviceptr address;
  ok(cuMemAlloc(&address, bytes));
  return address;
}

CUdeviceptr Gpu::upload(const void* data, size_t bytes) {
  const CUdeviceptr address = allocate(bytes);
  ok(cuMemcpyHtoD(address, data, bytes));
  ok(cuCtxSynchronize());
  return address;
}

CUstream Gpu::stream() {
  CUstream stream;
  ok(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUresult launch(CUfunction function, const Shape& shape, std::vector<uint64_t> arguments) {
  std::vector<void*> pointers;
  for (uint64_t& argument : arguments) pointers.push_back(&argument);
  return cuLaunchKernel(function, shape.blocks[0], shape.blocks[1], shape.blocks[2], shape.threads, 1, 1,
                        shape.shared_bytes, shape.stream, pointers.data(), nullptr);
}

}  // namespace gpusim::test
