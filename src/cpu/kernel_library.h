#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace preheat {

using CpuKernel = void (*)(void* const* buffers, const int64_t* scalars, int64_t begin, int64_t end, void* scratch);

// A shared object loaded from a private copy of its bytes: what runs is what was checked, on a noexec mount too.
class KernelLibrary {
 public:
  explicit KernelLibrary(std::string_view code);
  KernelLibrary(const KernelLibrary&) = delete;
  ~KernelLibrary();

  CpuKernel find(const std::string& name) const;

 private:
  void load(std::string_view code);
  std::string path() const;

  int file_ = -1;  // stays open, because the dynamic loader knows the library by its number
  void* handle_ = nullptr;
};

}  // namespace preheat
