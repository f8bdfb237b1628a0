#pragma once

#include <vector>

#include "ranks/mpi.h"
#include "ranks/transfers.h"

namespace preheat {

// Transfers that are under way.
using Pending = std::vector<mpi::Request>;

// One group of ranks, for transfers in host memory. Its members start the same collectives in the same order.
class Communicator {
 public:
  explicit Communicator(mpi::Comm comm);

  int size() const { return size_; }
  int position() const { return position_; }

  // Returns at once. The memory must last until the transfer has finished.
  void start(const Transfer& transfer, Pending& pending) const;

 private:
  mpi::Comm comm_;
  int size_ = 0;
  int position_ = 0;
};

// Moves every transfer of the process along, and says whether these have finished; then it forgets them.
bool have_finished(Pending& pending);

// Throws unless `code` is success. `action` completes "MPI could not ...".
void check_mpi(int code, std::string_view action);

}  // namespace preheat
