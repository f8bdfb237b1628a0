#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuda/nccl_api.h"
#include "library_work.h"
#include "nccl/mailbox.h"

namespace gpusim::nccl {

namespace api = preheat::nccl;

// What a communicator shares with the work that it has put on streams.
struct Member {
  Member(const std::string& folder, int ranks, int rank) : mailbox(folder, rank), ranks(ranks), rank(rank) {}

  Mailbox mailbox;
  const int ranks;
  const int rank;
  api::Result error = api::Result::success;  // that a kernel has met
  std::atomic<bool> is_aborted = false;
};

// One call of the library.
struct Operation {
  enum class Kind { all_reduce, all_gather, reduce_scatter, broadcast, send, recv };

  Kind kind;
  uint64_t from = 0;
  uint64_t to = 0;
  size_t count = 0;
  api::DataType type{};
  api::Reduction reduction{};
  int peer = 0;  // or the root
};

size_t size_of(api::DataType type);  // 0 if there is no such type

// One kernel for a group of calls, which move along together. It ends when the peers have made the matching calls and
// have taken all that it sends, so a send blocks.
LibraryWork make_work(const std::shared_ptr<Member>& member, const std::vector<Operation>& operations);

struct Refusal {
  api::Result result;
  std::string rule;
};

// Prints it, and keeps it for ncclGetLastError.
api::Result report(const Refusal& refusal);

}  // namespace gpusim::nccl
