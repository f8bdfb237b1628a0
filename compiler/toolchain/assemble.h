#pragma once

#include "serialize/image.h"
#include "toolchain/toolchain.h"

namespace preheat {

struct Compilation;

// A program that can run, made in memory: with no store, so with no kernel cache. Its blobs have sizes and no digests.
ProgramImage assemble(Compilation compilation, const Toolchain& toolchain);

}  // namespace preheat
