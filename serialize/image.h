#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "program.pb.h"

namespace preheat {

// A program with the blobs that it names, checked and in memory: all that it takes to run.
struct ProgramImage {
  pb::Program program;
  Bytes code;
  std::vector<Bytes> weight_packs;  // each aligned to 64 or more
  std::string variant;              // its digest, by which ranks know that they run the same; empty if it is not stored
};

}  // namespace preheat
