// Compiles only if Preheat's declarations of Open MPI are those of its header. It exits with 0 if the handles are too.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <type_traits>

#include "ranks/mpi.h"

using namespace preheat::mpi;

#define SAME_FUNCTION(name, ...) static_assert(std::is_same_v<decltype(Library::name), decltype(&MPI_##name)>);
PREHEAT_MPI_FUNCTIONS(SAME_FUNCTION)
static_assert(kThreadSerialized == MPI_THREAD_SERIALIZED && kMaxErrorString == MPI_MAX_ERROR_STRING && MPI_SUCCESS == 0);

#define SAME_HANDLE(name, type, object, macro) &&static_cast<type>(macro) == static_cast<void*>(&object)
int main() { return MPI_STATUSES_IGNORE == nullptr PREHEAT_MPI_HANDLES(SAME_HANDLE) ? 0 : 1; }
