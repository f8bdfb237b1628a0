#pragma once

#include <map>

#include "machine/code.h"
#include "ptx/syntax.h"

namespace gpusim::ptx {

// Inlines the kernel's calls and translates each instruction. Any form that is not known in full is refused.
// `globals` holds the device address of each .global and .const variable.
Code lower(const Module& module, const Function& kernel, const std::map<std::string, uint64_t>& globals);

}  // namespace gpusim::ptx
