// Holds src/cuda/nccl_api.h to NVIDIA's own. Compiling this is the check.
#include <nccl.h>

#include "cuda/nccl_api.h"
#include "support/declarations.h"

namespace ours = preheat::nccl;

STANDS_FOR(Comm, ncclComm)
STANDS_FOR(Config, ncclConfig_t)
SAME_SIZE(Result, ncclResult_t)
SAME_SIZE(DataType, ncclDataType_t)
SAME_SIZE(Reduction, ncclRedOp_t)
SAME_SIZE(UniqueId, ncclUniqueId)
PREHEAT_NCCL_FUNCTIONS(SAME_SIGNATURE)

constexpr ncclConfig_t kDefaults = NCCL_CONFIG_INITIALIZER;
static_assert(ours::Config().magic == kDefaults.magic && ours::Config().version == NCCL_VERSION(2, 14, 0));
static_assert(ours::Config().cluster_size == kDefaults.cgaClusterSize);
static_assert(offsetof(ours::Config, magic) == offsetof(ncclConfig_t, magic));
static_assert(offsetof(ours::Config, version) == offsetof(ncclConfig_t, version));
static_assert(offsetof(ours::Config, blocking) == offsetof(ncclConfig_t, blocking));
static_assert(offsetof(ours::Config, cluster_size) == offsetof(ncclConfig_t, cgaClusterSize));

SAME_VALUE(Result::success, ncclSuccess);
SAME_VALUE(Result::cuda_error, ncclUnhandledCudaError);
SAME_VALUE(Result::system_error, ncclSystemError);
SAME_VALUE(Result::invalid_argument, ncclInvalidArgument);
SAME_VALUE(Result::invalid_usage, ncclInvalidUsage);
SAME_VALUE(Result::in_progress, ncclInProgress);
SAME_VALUE(DataType::i8, ncclInt8);
SAME_VALUE(DataType::u8, ncclUint8);
SAME_VALUE(DataType::i32, ncclInt32);
SAME_VALUE(DataType::u32, ncclUint32);
SAME_VALUE(DataType::i64, ncclInt64);
SAME_VALUE(DataType::u64, ncclUint64);
SAME_VALUE(DataType::f16, ncclFloat16);
SAME_VALUE(DataType::f32, ncclFloat32);
SAME_VALUE(DataType::f64, ncclFloat64);
SAME_VALUE(DataType::bf16, ncclBfloat16);
SAME_VALUE(Reduction::sum, ncclSum);
SAME_VALUE(Reduction::product, ncclProd);
SAME_VALUE(Reduction::max, ncclMax);
SAME_VALUE(Reduction::min, ncclMin);
