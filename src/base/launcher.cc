#include "base/launcher.h"

#include <charconv>
#include <cstdlib>
#include <cstring>

namespace preheat {
namespace {

struct Variables {
  const char* rank;
  const char* ranks;
  const char* local_rank;
};

// mpirun's come first, since it may run within a step of Slurm. A batch script has SLURM_PROCID and SLURM_NTASKS too,
// so only the step's own count shows that srun started the process.
constexpr Variables kLaunchers[] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
                                    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"}};

std::optional<int> read_count(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  int value = 0;
  const auto [end, error] = std::from_chars(text, text + std::strlen(text), value);
  return error == std::errc() && *end == '\0' && value >= 0 ? std::optional(value) : std::nullopt;
}

}  // namespace

std::optional<JobPlace> launched_place() {
  for (const Variables& launcher : kLaunchers) {
    const std::optional<int> rank = read_count(launcher.rank);
    const std::optional<int> ranks = read_count(launcher.ranks);
    if (rank && ranks && *rank < *ranks) return JobPlace{*rank, *ranks, read_count(launcher.local_rank).value_or(0)};
  }
  return std::nullopt;
}

}  // namespace preheat
