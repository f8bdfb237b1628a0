#include "ranks/mpi.h"

#include <dlfcn.h>

#include "base/error.h"

namespace preheat::mpi {
namespace {

// The name that Open MPI's releases 3 to 5 share.
constexpr const char* kFile = "libmpi.so.40";

[[noreturn]] void fail_to_load() {
  fail(ErrorKind::failed,
       "a program that has ranks needs Open MPI, which did not load: {}; install it (on Debian, openmpi-bin), or put "
       "the folder of {} on LD_LIBRARY_PATH",
       dlerror(), kFile);
}

Library open_library() {
  void* handle = dlopen(kFile, RTLD_NOW | RTLD_GLOBAL);  // its plug-ins may look for its symbols
  if (handle == nullptr) fail_to_load();
  const auto find = [](void* scope, const char* name) {
    void* symbol = dlsym(scope, name);
    if (symbol == nullptr) fail_to_load();
    return symbol;
  };
  Library found;
#define PREHEAT_FIND(name, ...) found.name = reinterpret_cast<decltype(found.name)>(find(handle, "MPI_" #name));
  PREHEAT_MPI_FUNCTIONS(PREHEAT_FIND)
#undef PREHEAT_FIND
  // A program that links MPI has its own copies of these objects, which the library then uses in place of its own.
#define PREHEAT_FIND(name, type, object, macro) found.name = static_cast<type>(find(RTLD_DEFAULT, #object));
  PREHEAT_MPI_HANDLES(PREHEAT_FIND)
#undef PREHEAT_FIND
  return found;
}

}  // namespace

const Library& library() {
  static const Library kOpened = open_library();
  return kOpened;
}

}  // namespace preheat::mpi
