#pragma once

#include <cstdint>
#include <span>

#include "program.pb.h"

namespace preheat {

// Reorders the launches of a CUDA program so that those of host kernels form as few segments as can be, and lists
// what each segment copies.
void plan_segments(pb::Program& program);

// Joins collectives of one kind, group, reduction, dtype and tag into buckets, in a plan that has no work for the host.
// The tensor that brings a bucket to `bucket_bytes` closes it. If there are `ends`, those collectives do instead,
// counted from 0 among the ones that could join a bucket.
void fuse_collectives(pb::Program& program, uint64_t bucket_bytes, std::span<const int> ends = {});

// Reorders such a plan so that each collective is issued as soon as its operands are written, and so that other kernels
// come before those that would wait for it. Transfers between stages keep their order.
void overlap_collectives(pb::Program& program, bool moves_kernels = true);

// Takes a plan whose launches are in a valid order, with their buffers, flops and bytes. Gives each launch its stream
// and events, on at most `most_streams` streams and one more for each group. It may reorder them, unless there are
// groups.
void assign_streams(pb::Program& program, int most_streams);
void use_one_stream(pb::Program& program);

// Gives each arena buffer of a plan that has its streams an offset that is a multiple of `alignment`, and records the
// arena's size and its lower bound. A bucket's buffers follow each other.
void plan_memory(pb::Program& program, uint64_t alignment);

// Throws ErrorKind::corrupt, naming the kernels, unless every read follows its write and no two overlapping buffers
// race.
void verify_plan(const pb::Program& program);

// Throws ErrorKind::corrupt, naming the ranks and the launches, unless the members of each group meet in the same
// collectives in the same order, and every rank comes to its end even if each send blocks until it is received.
// There is a program for each rank, or one for each stage.
void verify_ranks(std::span<const pb::Program> programs);

}  // namespace preheat
