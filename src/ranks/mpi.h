// The part of Open MPI's ABI that Preheat uses, declared here so that building needs no MPI. A test compares it with
// mpi.h. Handles are the addresses of objects in the library.
#pragma once

// NOLINTBEGIN(readability-identifier-naming)
struct ompi_communicator_t;
struct ompi_datatype_t;
struct ompi_errhandler_t;
struct ompi_group_t;
struct ompi_op_t;
struct ompi_request_t;
struct ompi_status_public_t;
// NOLINTEND(readability-identifier-naming)

namespace preheat::mpi {

using Comm = ompi_communicator_t*;
using Datatype = ompi_datatype_t*;
using Errhandler = ompi_errhandler_t*;
using Group = ompi_group_t*;
using Op = ompi_op_t*;
using Request = ompi_request_t*;
using Status = ompi_status_public_t;
using UserFunction = void(void* in, void* in_out, int* count, Datatype* datatype);

constexpr int kThreadSerialized = 2;
constexpr int kMaxErrorString = 256;

#define PREHEAT_MPI_FUNCTIONS(X)                                                  \
  X(Initialized, int*)                                                            \
  X(Finalized, int*)                                                              \
  X(Init_thread, int*, char***, int, int*)                                        \
  X(Query_thread, int*)                                                           \
  X(Finalize, void)                                                               \
  X(Error_string, int, char*, int*)                                               \
  X(Comm_rank, Comm, int*)                                                        \
  X(Comm_size, Comm, int*)                                                        \
  X(Comm_idup, Comm, Comm*, Request*)                                             \
  X(Comm_set_errhandler, Comm, Errhandler)                                        \
  X(Comm_group, Comm, Group*)                                                     \
  X(Comm_create_group, Comm, Group, int, Comm*)                                   \
  X(Group_incl, Group, int, const int*, Group*)                                   \
  X(Group_free, Group*)                                                           \
  X(Op_create, UserFunction*, int, Op*)                                           \
  X(Testall, int, Request*, int*, Status*)                                        \
  X(Iallreduce, const void*, void*, int, Datatype, Op, Comm, Request*)            \
  X(Iallgather, const void*, int, Datatype, void*, int, Datatype, Comm, Request*) \
  X(Ireduce_scatter_block, const void*, void*, int, Datatype, Op, Comm, Request*) \
  X(Ialltoall, const void*, int, Datatype, void*, int, Datatype, Comm, Request*)  \
  X(Ibcast, void*, int, Datatype, int, Comm, Request*)                            \
  X(Isend, const void*, int, Datatype, int, int, Comm, Request*)                  \
  X(Irecv, void*, int, Datatype, int, int, Comm, Request*)

// The member, its type, the library's object, and mpi.h's name for it.
#define PREHEAT_MPI_HANDLES(X)                                            \
  X(world, Comm, ompi_mpi_comm_world, MPI_COMM_WORLD)                     \
  X(errors_return, Errhandler, ompi_mpi_errors_return, MPI_ERRORS_RETURN) \
  X(u8, Datatype, ompi_mpi_uint8_t, MPI_UINT8_T)                          \
  X(u16, Datatype, ompi_mpi_uint16_t, MPI_UINT16_T)                       \
  X(u32, Datatype, ompi_mpi_uint32_t, MPI_UINT32_T)                       \
  X(u64, Datatype, ompi_mpi_uint64_t, MPI_UINT64_T)                       \
  X(f32, Datatype, ompi_mpi_float, MPI_FLOAT)                             \
  X(f64, Datatype, ompi_mpi_double, MPI_DOUBLE)                           \
  X(sum, Op, ompi_mpi_op_sum, MPI_SUM)

struct Library {
#define PREHEAT_DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  PREHEAT_MPI_FUNCTIONS(PREHEAT_DECLARE)
#undef PREHEAT_DECLARE
#define PREHEAT_DECLARE(name, type, object, macro) type name = nullptr;
  PREHEAT_MPI_HANDLES(PREHEAT_DECLARE)
#undef PREHEAT_DECLARE
};

// Opens it for the life of the process, and initialises nothing. Throws if it is not there.
const Library& library();

}  // namespace preheat::mpi
