// Wraps a custom operator's source in a kernel, which fills in its Arguments and calls its compute().
#pragma once

#include "base/target.h"
#include "onnx/custom_spec.h"

namespace preheat::importer {

// What one node gives the operator. The kernel's parameters are the pointers, then the sizes.
struct CustomArguments {
  struct Pointer {
    std::string name;
    DType dtype = DType::f32;
    bool is_written = false;
  };
  std::map<std::string, DType> types;
  std::vector<Pointer> pointers;
  std::vector<std::string> sizes;
  std::vector<std::pair<std::string, AttributeValue>> attributes;
};

// Empty if the spec has no source for the device.
std::string custom_source(const CustomSpec& spec, const CustomArguments& arguments, DeviceKind device);

}  // namespace preheat::importer
