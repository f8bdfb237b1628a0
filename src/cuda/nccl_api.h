// What Preheat uses of nccl.h, declared here so that it builds without that header. It is the same from NCCL 2.14 on.
// tests/gpusim/checks/nccl_declarations.cu holds it to the real one.
#pragma once

#include <cuda.h>

#include <climits>
#include <cstddef>

#define PREHEAT_NCCL_FUNCTIONS(X) \
  X(ncclGetErrorString)           \
  X(ncclGetLastError)             \
  X(ncclGetUniqueId)              \
  X(ncclCommInitRankConfig)       \
  X(ncclCommGetAsyncError)        \
  X(ncclCommFinalize)             \
  X(ncclCommDestroy)              \
  X(ncclCommAbort)                \
  X(ncclGroupStart)               \
  X(ncclGroupEnd)                 \
  X(ncclAllReduce)                \
  X(ncclAllGather)                \
  X(ncclReduceScatter)            \
  X(ncclBroadcast)                \
  X(ncclSend)                     \
  X(ncclRecv)

namespace preheat::nccl {

enum class Result {
  success,
  cuda_error,
  system_error,
  internal_error,
  invalid_argument,
  invalid_usage,
  remote_error,
  in_progress,
};
enum class DataType { i8, u8, i32, u32, i64, u64, f16, f32, f64, bf16 };
enum class Reduction { sum, product, max, min };

struct Comm;

struct UniqueId {
  char bytes[128];
};

// The size and the version tell a later NCCL which fields to give their defaults.
struct Config {
  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = 21400;
  int blocking = 0;
  int cluster_size = INT_MIN;  // undefined; it fills what was padding in 2.14
};

const char* ncclGetErrorString(Result result);
const char* ncclGetLastError(Comm* comm);
Result ncclGetUniqueId(UniqueId* id);
Result ncclCommInitRankConfig(Comm** comm, int ranks, UniqueId id, int rank, Config* config);
Result ncclCommGetAsyncError(Comm* comm, Result* state);
Result ncclCommFinalize(Comm* comm);
Result ncclCommDestroy(Comm* comm);
Result ncclCommAbort(Comm* comm);
Result ncclGroupStart();
Result ncclGroupEnd();
Result ncclAllReduce(const void* from, void* to, size_t count, DataType type, Reduction op, Comm* comm,
                     CUstream stream);
Result ncclAllGather(const void* from, void* to, size_t count, DataType type, Comm* comm, CUstream stream);
Result ncclReduceScatter(const void* from, void* to, size_t count, DataType type, Reduction op, Comm* comm,
                         CUstream stream);
Result ncclBroadcast(const void* from, void* to, size_t count, DataType type, int root, Comm* comm, CUstream stream);
Result ncclSend(const void* from, size_t count, DataType type, int peer, Comm* comm, CUstream stream);
Result ncclRecv(void* to, size_t count, DataType type, int peer, Comm* comm, CUstream stream);

}  // namespace preheat::nccl
