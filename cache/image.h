// From a variant to a program that is ready to run. A missing blob is ErrorKind::miss, and a damaged one
// ErrorKind::corrupt.
#pragma once

#include "cache/blob_source.h"
#include "serialize/image.h"

namespace preheat {

pb::Program read_program(const StoredVariant& stored);

// Every blob is open on return, so removing them from the store does no harm.
ProgramImage read_image(const StoredVariant& stored, Verify verify = Verify::changed);

// The same variant, with every blob open and checked as `verify` asks: it stays whole whatever gc does.
StoredVariant hold_open(const StoredVariant& stored, Verify verify);

}  // namespace preheat
