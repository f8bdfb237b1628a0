#include "cuda/cublaslt.h"

#include <dlfcn.h>

#include "base/error.h"

namespace preheat {
namespace {

constexpr std::string_view kWithout = "build the model without --library cublaslt";

// The newest that the driver can run.
void* open_library(int driver_version) {
  std::string causes;
  for (const int major : {13, 12}) {
    if (major * 1000 > driver_version) continue;
    void* library = dlopen(fmt::format("libcublasLt.so.{}", major).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library != nullptr) return library;
    causes += fmt::format("{}{}", causes.empty() ? "" : "; ", printable(dlerror()));
  }
  fail(
      ErrorKind::failed,
      "the program requires cuBLASLt, which cannot be opened ({}); install it from the CUDA Toolkit or NVIDIA's cuBLAS "
      "wheel and put its folder on LD_LIBRARY_PATH, or {}",
      causes, kWithout);
}

template <typename Function>
void look_up_in_cublaslt(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (function == nullptr) fail(ErrorKind::failed, "libcublasLt lacks {}; install it again, or {}", symbol, kWithout);
}

}  // namespace

CublasLt::CublasLt(const GpuContext& context) : context_(context) {
  void* library = open_library(context.driver().version);
#define PREHEAT_LOOK_UP(name) look_up_in_cublaslt(library, #name, name);
  PREHEAT_CUBLASLT_FUNCTIONS(PREHEAT_LOOK_UP)
#undef PREHEAT_LOOK_UP
  check(cublasLtCreate(&handle_), "start");
}

// At exit the driver may already be gone, and the handle with it.
CublasLt::~CublasLt() {
  try {
    const GpuContext::Scope scope(context_);
    cublasLtDestroy(handle_);
  } catch (const Error&) {
    return;
  }
}

void CublasLt::check(cublaslt::Status status, std::string_view action) const {
  if (status == cublaslt::Status::success) return;
  fail(ErrorKind::failed, "cuBLASLt could not {}: {}; CUBLASLT_LOG_LEVEL=1 makes it say why, or {}", action,
       cublasLtGetStatusName(status), kWithout);
}

}  // namespace preheat
