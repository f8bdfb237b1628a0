#include "cpu/kernel_library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace preheat {
namespace {

[[noreturn]] void fail_to_load(const char* why) { fail(ErrorKind::failed, "cannot load the CPU code: {}", why); }

bool is_loaded(const std::string& path) {
  void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle != nullptr) dlclose(handle);
  return handle != nullptr;
}

}  // namespace

KernelLibrary::KernelLibrary(std::string_view code) : file_(memfd_create("preheat-kernels", MFD_CLOEXEC)) {
  if (file_ < 0) fail_to_load(std::strerror(errno));
  try {
    load(code);
  } catch (...) {
    close(file_);
    throw;
  }
}

KernelLibrary::~KernelLibrary() {
  dlclose(handle_);
  close(file_);
}

void KernelLibrary::load(std::string_view code) {
  while (!code.empty()) {
    const ssize_t written = write(file_, code.data(), code.size());
    if (written < 0 && errno != EINTR) fail_to_load(std::strerror(errno));
    if (written > 0) code.remove_prefix(written);
  }
  // dlopen would return a library that was loaded through this number earlier and outlived its file.
  while (is_loaded(path())) {
    const int renumbered = fcntl(file_, F_DUPFD_CLOEXEC, file_ + 1);
    if (renumbered < 0) fail_to_load(std::strerror(errno));
    close(file_);
    file_ = renumbered;
  }
  // Kernels call libm without linking it, and a host such as Python may have loaded it privately, or not at all.
  if (dlopen(LIBM_SO, RTLD_LAZY | RTLD_GLOBAL) == nullptr) fail_to_load(dlerror());
  handle_ = dlopen(path().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) fail_to_load(dlerror());
}

std::string KernelLibrary::path() const { return fmt::format("/proc/self/fd/{}", file_); }

CpuKernel KernelLibrary::find(const std::string& name) const {
  void* function = dlsym(handle_, name.c_str());
  if (function == nullptr) {
    fail(ErrorKind::corrupt, "the program's code has no kernel {}; build the model again", quote(name));
  }
  return reinterpret_cast<CpuKernel>(function);
}

}  // namespace preheat
