// What mpirun or srun tells a process through its environment. Reading it loads nothing.
#pragma once

#include <cstdint>
#include <optional>

namespace preheat {

// How many seconds a rank waits for the others.
constexpr int64_t kDefaultRankTimeout = 600;

struct JobPlace {
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;  // among those of its machine
};

// Nothing for a process that no launcher started.
std::optional<JobPlace> launched_place();

}  // namespace preheat
