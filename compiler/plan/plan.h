#pragma once

#include <cstdint>

#include "program.pb.h"

namespace preheat {

// Reorders the launches of a CUDA program so that those of host kernels form as few segments as can be, and lists
// what each segment copies.
void plan_segments(pb::Program& program);

// Takes a plan whose launches are in a valid order, with their buffers, flops and bytes. Gives each launch its stream
// and events, on at most `most_streams` streams, and may reorder them.
void assign_streams(pb::Program& program, int most_streams);

// Gives each arena buffer of a plan that has its streams an offset that is a multiple of `alignment`, and records the
// arena's size and its lower bound.
void plan_memory(pb::Program& program, uint64_t alignment);

// Throws ErrorKind::corrupt, naming the kernels, unless every read follows its write and no two overlapping buffers
// race.
void verify_plan(const pb::Program& program);

}  // namespace preheat
