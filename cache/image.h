// From a variant to a program that is ready to run. A missing blob is ErrorKind::miss, and a damaged one
// ErrorKind::corrupt.
//
// A store may have only some of a variant's ranks. It has a rank if it has that rank's program, which is written after
// the weights that it names. The others are absent, not damaged.
#pragma once

#include "cache/blob_source.h"
#include "serialize/image.h"

namespace preheat {

pb::Program read_program(const StoredVariant& stored, int rank = 0);

// Every blob is open on return, so removing them from the store does no harm.
ProgramImage read_image(const StoredVariant& stored, Verify verify = Verify::changed, int rank = 0);

// Every rank, or those that the variant's source has, which are at least one.
std::vector<int> all_ranks(const pb::Variant& variant);
std::vector<int> ranks_at_hand(const StoredVariant& stored);
// What those need, each once and the programs last.
Blobs blobs_at_hand(const StoredVariant& stored);
Blobs blobs_of_ranks(const StoredVariant& stored, const std::vector<int>& ranks);

// The rank that this process runs. Throws ErrorKind::invalid unless it was launched with as many as there are.
int own_rank(int ranks, std::string_view subject);
int own_rank(const StoredVariant& stored);

// The same variant, with every blob open and checked as `verify` asks: it stays whole whatever gc does.
StoredVariant hold_open(const StoredVariant& stored, Verify verify);
StoredVariant hold_open(const StoredVariant& stored, Verify verify, const std::vector<int>& ranks);

}  // namespace preheat
