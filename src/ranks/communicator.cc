#include "ranks/communicator.h"

#include <climits>
#include <cstring>
#include <map>

#include "base/error.h"
#include "ranks/reductions.h"

namespace preheat {
namespace {

// Transfers between two ranks meet by their order.
constexpr int kTag = 0;

mpi::Datatype datatype_for(DType dtype) {
  const mpi::Library& mpi = mpi::library();
  if (dtype == DType::f32) return mpi.f32;
  if (dtype == DType::f64) return mpi.f64;
  const size_t width = size_of(dtype);
  return width == 1 ? mpi.u8 : width == 2 ? mpi.u16 : width == 4 ? mpi.u32 : mpi.u64;
}

mpi::Op operation_for(const Transfer& transfer) {
  const mpi::Library& mpi = mpi::library();
  const bool is_wide_float = transfer.dtype == DType::f32 || transfer.dtype == DType::f64;
  if (is_wide_float && transfer.reduction == pb::Collective::SUM) return mpi.sum;
  static auto& made = *new std::map<mpi::UserFunction*, mpi::Op>;  // the job's last meeting comes after destructors
  mpi::UserFunction* function = reduction_function(transfer.dtype, transfer.reduction);
  mpi::Op& operation = made[function];
  if (operation == nullptr) check_mpi(mpi.Op_create(function, /*commutes=*/1, &operation), "define a reduction");
  return operation;
}

}  // namespace

Communicator::Communicator(mpi::Comm comm) : comm_(comm) {
  check_mpi(mpi::library().Comm_size(comm, &size_), "count a group");
  check_mpi(mpi::library().Comm_rank(comm, &position_), "count a group");
}

void Communicator::start(const Transfer& transfer, Pending& pending) const {
  if (transfer.count > INT_MAX) {
    fail(ErrorKind::invalid, "a rank would send {} elements at once, and MPI's limit is {}; use smaller inputs",
         transfer.count, INT_MAX);
  }
  const mpi::Library& mpi = mpi::library();
  const auto count = static_cast<int>(transfer.count);
  const mpi::Datatype type = datatype_for(transfer.dtype);
  const void* from = transfer.operand;
  void* to = transfer.result;
  mpi::Request* request = &pending.emplace_back();
  const auto call = [&] {
    switch (transfer.kind) {
      case pb::Collective::ALL_REDUCE:
        return mpi.Iallreduce(from, to, count, type, operation_for(transfer), comm_, request);
      case pb::Collective::REDUCE_SCATTER:
        return mpi.Ireduce_scatter_block(from, to, count, type, operation_for(transfer), comm_, request);
      case pb::Collective::ALL_GATHER: return mpi.Iallgather(from, count, type, to, count, type, comm_, request);
      case pb::Collective::ALL_TO_ALL: return mpi.Ialltoall(from, count, type, to, count, type, comm_, request);
      case pb::Collective::SEND: return mpi.Isend(from, count, type, transfer.peer, kTag, comm_, request);
      case pb::Collective::RECV: return mpi.Irecv(to, count, type, transfer.peer, kTag, comm_, request);
      default:
        if (position_ == transfer.peer && from != nullptr) std::memcpy(to, from, count * size_of(transfer.dtype));
        return mpi.Ibcast(to, count, type, transfer.peer, comm_, request);
    }
  };
  check_mpi(call(), "start a transfer");
}

bool have_finished(Pending& pending) {
  if (pending.empty()) return true;
  int all = 0;
  check_mpi(mpi::library().Testall(static_cast<int>(pending.size()), pending.data(), &all, nullptr),
            "finish a transfer");
  if (all != 0) pending.clear();
  return all != 0;
}

void check_mpi(int code, std::string_view action) {
  if (code == 0) return;
  char text[mpi::kMaxErrorString + 1] = {};
  int length = 0;
  mpi::library().Error_string(code, text, &length);
  fail(ErrorKind::failed, "MPI could not {}: {}; another rank may have died", action, printable(text));
}

}  // namespace preheat
