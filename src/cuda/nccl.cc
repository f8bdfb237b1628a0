#include "cuda/nccl.h"

#include <dlfcn.h>

#include "base/error.h"

namespace preheat {
namespace {

nccl::Reduction nccl_reduction(pb::Collective::Reduction reduction) {
  switch (reduction) {
    case pb::Collective::PRODUCT: return nccl::Reduction::product;
    case pb::Collective::MIN: return nccl::Reduction::min;
    case pb::Collective::MAX: return nccl::Reduction::max;
    default: return nccl::Reduction::sum;
  }
}

void* find_in_nccl(void* library, const char* symbol) {
  void* function = dlsym(library, symbol);
  if (function == nullptr) fail(ErrorKind::failed, "libnccl.so.2 lacks {}; install NCCL 2.14 or newer", symbol);
  return function;
}

}  // namespace

Nccl::Nccl() {
  void* library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorKind::failed,
         "a program on several GPUs requires NCCL, which cannot be opened ({}); install it, as from NVIDIA's NCCL "
         "wheel, and put its folder on LD_LIBRARY_PATH",
         printable(dlerror()));
  }
#define PREHEAT_FIND(name) name = reinterpret_cast<decltype(name)>(find_in_nccl(library, #name));
  PREHEAT_NCCL_FUNCTIONS(PREHEAT_FIND)
#undef PREHEAT_FIND
}

void Nccl::check(nccl::Result result, std::string_view action) const {
  if (result == nccl::Result::success || result == nccl::Result::in_progress) return;
  const std::string detail = printable(ncclGetLastError(nullptr));
  fail(ErrorKind::failed, "NCCL could not {}: {}{}", action, ncclGetErrorString(result),
       detail.empty() ? "" : ": " + detail);
}

// What is only moved goes as bytes, since NCCL lacks some dtypes.
nccl::Result Nccl::add(const Transfer& transfer, nccl::Comm* comm, int members, CUstream stream) const {
  constexpr auto kByte = nccl::DataType::u8;
  const size_t bytes = transfer.count * size_of(transfer.dtype);
  const auto* from = static_cast<const char*>(transfer.operand);
  auto* to = static_cast<char*>(transfer.result);
  const auto reduce = [&](auto function) {
    return function(from, to, transfer.count, reducible_type(transfer.dtype), nccl_reduction(transfer.reduction), comm,
                    stream);
  };
  switch (transfer.kind) {
    case pb::Collective::ALL_REDUCE: return reduce(ncclAllReduce);
    case pb::Collective::REDUCE_SCATTER: return reduce(ncclReduceScatter);
    case pb::Collective::ALL_GATHER: return ncclAllGather(from, to, bytes, kByte, comm, stream);
    case pb::Collective::BROADCAST:
      return ncclBroadcast(from != nullptr ? from : to, to, bytes, kByte, transfer.peer, comm, stream);
    case pb::Collective::SEND: return ncclSend(from, bytes, kByte, transfer.peer, comm, stream);
    case pb::Collective::RECV: return ncclRecv(to, bytes, kByte, transfer.peer, comm, stream);
    default: break;
  }
  // NCCL has a call for an AllToAll only from 2.28.
  nccl::Result result = nccl::Result::success;
  for (int peer = 0; peer < members && result == nccl::Result::success; ++peer) {
    result = ncclSend(from + peer * bytes, bytes, kByte, peer, comm, stream);
    if (result == nccl::Result::success) result = ncclRecv(to + peer * bytes, bytes, kByte, peer, comm, stream);
  }
  return result;
}

nccl::DataType reducible_type(DType dtype) {
  switch (dtype) {
    case DType::i8: return nccl::DataType::i8;
    case DType::boolean:  // whose reductions are the minimum and the maximum
    case DType::u8: return nccl::DataType::u8;
    case DType::i32: return nccl::DataType::i32;
    case DType::u32: return nccl::DataType::u32;
    case DType::i64: return nccl::DataType::i64;
    case DType::u64: return nccl::DataType::u64;
    case DType::f16: return nccl::DataType::f16;
    case DType::bf16: return nccl::DataType::bf16;
    case DType::f32: return nccl::DataType::f32;
    case DType::f64: return nccl::DataType::f64;
    default:
      fail(ErrorKind::invalid, "NCCL cannot reduce {}; build for the CPU, or do not split the axis that is reduced",
           name_of(dtype));
  }
}

}  // namespace preheat
