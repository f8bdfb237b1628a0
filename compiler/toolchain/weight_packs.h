#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "base/parallel.h"

namespace preheat {

struct Compilation;

// The same on every target, so that variants with equal layouts share their packs.
constexpr uint64_t kWeightAlignment = 256;
constexpr uint64_t kPackBytes = 64 << 20;

// Gives each weight's buffer its pack and offset, from their sizes and order alone, and returns the packs' sizes,
// none of them 0. A pack exceeds `pack_bytes` only to hold one larger tensor. Weights that differ along other mesh
// axes go in other packs, so ranks share the packs of what they all have. So do initial values, which a GPU does
// not keep.
std::vector<uint64_t> lay_out_weights(Compilation& compilation, uint64_t pack_bytes = kPackBytes);

// Receives the packs' bytes in order, one call at a time. Every piece but a pack's last is a few whole MiB.
using PackSink = std::function<void(size_t pack, std::string_view piece)>;

// One rank's packs: all of them, or those whose weights have these PackedWeight::mesh_axes.
struct PackChoice {
  int rank = 0;
  std::optional<uint32_t> mesh_axes;
};

// Makes the weights that lay_out_weights() placed, in parallel and with few of them in memory at once.
void write_weight_packs(const Compilation& compilation, const std::vector<uint64_t>& pack_sizes, const PackSink& sink,
                        int jobs = default_job_count(), const PackChoice& choice = {});

}  // namespace preheat
