#pragma once

#include "remote/find.h"
#include "remote/transfer.h"

namespace preheat {

struct Pulled {
  std::string manifest;
  std::vector<StoredVariant> variants;  // in the writable store, and held open
  Transferred transferred;
};

// Copies those of the found variants into the writable store, if they are admissible, and then points `tag`, if any, at
// their manifest. Each blob is kept as it arrives, so the next pull goes on where a broken one stopped. Throws
// FileError if the store cannot be written. `choose_ranks` picks among a variant's ranks; without it, all are copied.
using ChooseRanks = std::function<std::vector<int>(const StoredVariant&)>;
Pulled pull(const Cache& cache, const RemoteStore& remote, const RemoteCandidates& found,
            std::span<const StoredVariant> variants, const std::string& tag, const Progress& progress,
            const ChooseRanks& choose_ranks = {});

}  // namespace preheat
