// When a pipeline's stages work, by the costs that the compiler gave its parts, and with transfers taken as free.
#pragma once

#include <optional>
#include <vector>

#include "cli/json.h"
#include "program.pb.h"

namespace preheat::cli {

struct Timeline {
  // Times are shares of the whole run.
  struct Turn {
    uint32_t chunk = 0;
    uint32_t micro_batch = 0;
    bool is_backward = false;
    double start = 0;
    double end = 0;
  };
  std::vector<std::vector<Turn>> stages;
  uint32_t chunks = 1;
  uint32_t micro_batches = 1;
  double idle_share = 0;  // of all the stages' time
};

// Nothing unless every turn can be taken.
std::optional<Timeline> predict_timeline(const std::vector<const pb::Pipeline*>& stages);

Json timeline_json(const Timeline& timeline);
void print_timeline(const Timeline& timeline);

}  // namespace preheat::cli
